"""From a model's name as people spell it to `provider/model`. Pure."""

import re
from collections.abc import Collection

from gateway.config.providers import PROVIDERS

_SHORT_NAMES = {
    "opus": "anthropic/claude-opus-5",
    "sonnet": "anthropic/claude-sonnet-5",
    "gpt": "openai/gpt-5.4",
    "gpt-mini": "openai/gpt-5.4-mini",
    "gemini": "google/gemini-3.1-pro-preview",
    "gemini-flash": "google/gemini-3-flash-preview",
}
"""OpenClaw's built-in aliases."""
_OTHER_NAMES = {
    "claude": "anthropic",
    "gemini": "google",
    "grok": "xai",
    "mistralai": "mistral",
    "moonshotai": "moonshot",
    "togetherai": "together",
}
_MAKERS = {
    r"claude-|(opus|sonnet|haiku)-\d": "anthropic",
    r"gpt-\d|o\d(-|$)": "openai",
    r"gemini-\d": "google",
    r"grok-": "xai",
}
"""By how a model's id begins. Open models are not here, since many providers serve each."""


def respelled(name: str, own_providers: Collection[str], *, has_own_anthropic: bool) -> str:
    """A provider that the config defines comes before a built-in one. An unknown name is returned as it is."""
    provider, slash, model = (part.strip() for part in name.partition("/"))
    if not slash:
        maker = next((maker for start, maker in _MAKERS.items() if re.match(start, name.lower())), None)
        if name.lower() in _SHORT_NAMES or maker is None:
            return _SHORT_NAMES.get(name.lower(), name)
        provider, model = maker, name.lower()
    if provider not in own_providers:
        known = {_folded(one): one for one in (*PROVIDERS, *own_providers)}
        folded = _folded(provider)
        provider = known.get(folded) or known.get(_OTHER_NAMES.get(folded, "")) or provider
    if provider == "anthropic" and not has_own_anthropic:
        # Anthropic's own ids have "claude-" in front, and no dot. A proxy may have other ids.
        model = re.sub(r"^(?:claude-)?(opus|sonnet|haiku)-(\d+)[.-](\d)", r"claude-\1-\2-\3", model)
        model = re.sub(r"^(?=(opus|sonnet|haiku)-\d)", "claude-", model)
    return f"{provider}/{model}"


def _folded(provider: str) -> str:
    return re.sub(r"[-_. ]", "", provider.lower())
