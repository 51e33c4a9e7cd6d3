"""What agents do with files. These keys were once ignored, so a mistake in one only warns.

Audio leaves the gateway only if `tools.media` asks for that. A provider's key alone does not.
"""

import logging
import re
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from msgspec import Meta

import actors
from gateway.config import providers, schema, tools, web
from gateway.config.channels import accounts
from gateway.config.check import check_later
from gateway.config.endpoints import endpoint_of
from gateway.config.section import Count, Name, Positive, Secret, Section
from gateway.config.settings import Settings
from gateway.download import Guard
from gateway.download.files import download_file

PATH = "tools.media"
DEFAULT_MODELS = {
    "groq": "whisper-large-v3-turbo",
    "openai": "gpt-4o-transcribe",
    "mistral": "voxtral-mini-latest",
}
"""The providers that are known to have the endpoint, in the order in which one is picked."""
OTHER_APIS = ("deepgram", "google", "elevenlabs", "anthropic")

_SPEECH_MODEL = re.compile("whisper|transcri|voxtral|parakeet|asr|stt", re.IGNORECASE)

log = logging.getLogger("trioclaw")


class _Sizes(Section, frozen=True):
    media_max_mb: Positive | None = None
    image_max_dimension_px: Annotated[int, Meta(ge=1, le=100_000)] = 1200


class _Request(Section, frozen=True):
    base_url: Name | None = None
    headers: dict[str, Secret] = {}
    language: str = ""
    prompt: str = ""
    max_bytes: Count | None = None
    timeout_seconds: Positive | None = None


class _Model(_Request, frozen=True):
    type: str = "provider"
    command: Any = None
    provider: Name | None = None
    model: Name | None = None
    capabilities: list[str] | None = None


class _Audio(_Request, frozen=True):
    enabled: Any = None
    scope: Any = None
    models: list[_Model] = []
    preferred_model: str = ""
    echo_transcript: bool = False
    echo_format: str = '📝 "{transcript}"'


class _Media(Section, frozen=True):
    models: list[_Model] = []
    audio: _Audio = _Audio()


class MediaPolicies:
    """What all agents share is read once."""

    def __init__(self, settings: Settings) -> None:
        self._settings, config, findings = settings, settings.config, settings.findings
        defaults = config.agents.defaults
        written = {
            "mediaMaxMb": defaults.media_max_mb,
            "imageMaxDimensionPx": defaults.image_max_dimension_px,
        }
        given = {key: value for key, value in written.items() if value is not None}
        self._sizes = check_later(_Sizes, given, "agents.defaults", findings, only_warn=True)
        media = check_later(_Media, config.tools.media, PATH, findings, only_warn=True)
        self._echo = media.audio.echo_format if media.audio.echo_transcript else ""
        # A key that was left out may have said not to send audio, or to send it elsewhere.
        is_sound = all(not _decides_where(problem.path) for problem in findings.warnings)
        self._transcribers = _transcribers(settings, media) if is_sound else []
        self._own_limits = {
            one.channel_and_account[0]: None for one in accounts(config.channels) if one.keys.media_max_mb
        }

    def policy(self, agent_id: str) -> actors.MediaPolicy:
        guard, trusts_proxy = Guard(), False
        # A URL can carry out whatever the model has read, so the limits on web_fetch hold for it too.
        may_download = tools.permits(self._settings, agent_id, "web_fetch") and not tools.is_guarded(
            self._settings, agent_id, "web_fetch"
        )
        if "web_fetch" in tools.optional_tools(self._settings, agent_id):
            _, rules = web.fetch_options(self._settings, agent_id)
            guard, trusts_proxy = rules.guard, rules.trusts_proxy
        most_mb = self._sizes.media_max_mb
        return actors.MediaPolicy(
            max_bytes=None if most_mb is None else max(1, int(most_mb * (1 << 20))),
            max_bytes_by_channel=self._own_limits,
            image_max_px=self._sizes.image_max_dimension_px,
            transcribe=partial(_first_that_works, self._transcribers) if self._transcribers else None,
            echo_transcript=self._echo,
            download=partial(download_file, guard=guard, trusts_proxy=trusts_proxy) if may_download else None,
            keep_reply_files=True,
        )


def _decides_where(path: str) -> bool:
    return bool(re.fullmatch(rf"{PATH}\.(audio|(audio\.)?models|.*\.(baseUrl|provider|capabilities))", path))


async def _first_that_works(transcribers: Sequence[actors.Transcriber], recording: actors.Attachment) -> str:
    errors = []
    for transcribe in transcribers:
        try:
            return await transcribe(recording)
        except actors.TrioclawError as error:
            log.warning("A recording was not transcribed: %s See %s.", error, PATH)
            errors.append(error)
    raise errors[0]


def _transcribers(settings: Settings, media: _Media) -> list[actors.Transcriber]:
    audio, warn = media.audio, settings.findings.warn
    if audio.enabled not in (None, True):
        if audio.enabled is not False:
            warn(f"{PATH}.audio.enabled", "Nothing is transcribed. Write true or false.")
        return []
    entries = {f"{PATH}.audio.models.{index}": one for index, one in enumerate(audio.models)}
    entries |= {f"{PATH}.models.{index}": one for index, one in enumerate(media.models) if _hears(one, audio)}
    if not entries and audio.enabled:
        entries = _detected(settings, audio)
    if entries and audio.scope not in (None, {}, {"default": "allow"}):
        warn(
            f"{PATH}.audio.scope",
            "It is not supported, so nothing is transcribed. Remove it to transcribe all.",
        )
        return []
    found = []
    for path, entry in sorted(entries.items(), key=lambda pair: not _is_preferred(pair[1], audio)):
        try:
            found.append(_transcriber(settings, entry, audio))
        except ValueError as error:
            warn(path, f"It is not used: {error}")
    return found


def _hears(entry: _Model, audio: _Audio) -> bool:
    if entry.capabilities is not None:
        return "audio" in entry.capabilities
    if entry.model is None:
        return bool(audio.enabled)
    # An entry with no capabilities may be a vision model, at a provider that was never meant to get audio.
    return bool(_SPEECH_MODEL.search(entry.model))


def _is_preferred(entry: _Model, audio: _Audio) -> bool:
    return audio.preferred_model in (entry.model, entry.provider, f"{entry.provider}/{entry.model}")


def _detected(settings: Settings, audio: _Audio) -> dict[str, _Model]:
    """Only one, since nobody has chosen a second provider to get what the first has failed on."""
    for provider in ["openai"] if audio.base_url else DEFAULT_MODELS:
        if audio.base_url or not endpoint_of(settings, provider, _as_chat(provider)).lacks_key:
            return {f"{PATH}.audio": _Model(provider=provider)}
    settings.findings.warn(
        f"{PATH}.audio.enabled",
        f"Nothing is transcribed. Add an entry to {PATH}.models, or a key for one of: {', '.join(DEFAULT_MODELS)}.",
    )
    return {}


def _as_chat(model: str) -> schema.Model:
    """The endpoint stands beside that of Chat Completions, whichever API the provider's models use."""
    return schema.Model(model, api=providers.CHAT)


def _transcriber(settings: Settings, entry: _Model, audio: _Audio) -> actors.Transcriber:
    """Raises `ValueError`, with the cure."""
    provider, base_url = (entry.provider or "").strip().lower(), entry.base_url or audio.base_url
    if entry.type == "cli" or entry.command or provider in OTHER_APIS:
        raise ValueError("only a server with OpenAI's /audio/transcriptions is supported. Name one.")
    if (model := entry.model or DEFAULT_MODELS.get(provider)) is None:
        raise ValueError("it names no model. Add one.")
    key, written = None, settings.config.models.providers.get(provider)
    if written or provider in providers.PROVIDERS or not base_url:
        try:
            endpoint = endpoint_of(settings, provider, _as_chat(model))
        except ValueError:
            if not base_url:
                raise
            key = settings.secret(written.api_key) if written else None
        else:
            if endpoint.lacks_key and not (base_url or entry.headers or audio.headers):
                raise ValueError(endpoint.lacks_key)
            key, base_url = endpoint.key, base_url or endpoint.base_url
    assert base_url is not None
    headers = {**(written.headers if written else {}), **audio.headers, **entry.headers}
    return actors.Transcriber(
        model,
        base_url=base_url,
        api_key=key,
        headers={name: value for name, secret in headers.items() if (value := settings.secret(secret))},
        language=entry.language or audio.language,
        prompt=entry.prompt or audio.prompt,
        max_bytes=entry.max_bytes or audio.max_bytes or 20 << 20,
        timeout_s=entry.timeout_seconds or audio.timeout_seconds or 60,
    )
