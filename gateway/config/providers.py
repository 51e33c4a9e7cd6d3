"""The providers that need only their key, and those that trioclaw cannot serve. Data, with no branch for any one."""

import re
from collections.abc import Mapping

import msgspec

CHAT = "openai-completions"
RESPONSES = "openai-responses"
MESSAGES = "anthropic-messages"
GEMINI = "google-generative-ai"
OLLAMA = "ollama"

# Why each is better than chat completions, where a server has both.
GAINS = {
    RESPONSES: "the newest models need it for tools, and keep their reasoning with it",
    MESSAGES: "it keeps the model's thinking, and uses the prompt cache",
    GEMINI: "it shows the model's thinking, and takes more kinds of schema",
    OLLAMA: "it sets the context window, where /v1 cuts a long prompt in silence",
}


class Known(msgspec.Struct, frozen=True):
    urls: Mapping[str, str] = {}
    """The base URL for each API. The first is the default."""
    model: str = ""
    """What is used when the config names no model, and this provider's key is set."""
    keys: tuple[str, ...] = ()
    """The variables that may hold the key. The default is <PROVIDER>_API_KEY."""
    api_elsewhere: str = CHAT
    """The API at a base URL of the user's own. Configs rely on it, so it does not follow the default."""
    sees: str | None = None
    """A pattern for the models that take images."""
    windows: Mapping[str, int] = {}
    """Context windows, by the first pattern that matches. For any other model the backend decides."""
    ids: Mapping[str, str] = {}
    """Short names of models, with the ids that the provider knows them by."""
    is_local: bool = False

    @property
    def api(self) -> str:
        return next(iter(self.urls), CHAT)

    def url_for(self, api: str) -> str:
        return self.urls.get(api) or self.urls.get(CHAT) or self.urls.get(self.api, "")

    def takes_images(self, model: str) -> bool:
        return self.sees is not None and re.search(self.sees, model, re.IGNORECASE) is not None

    def window(self, model: str) -> int | None:
        return next(
            (size for one, size in self.windows.items() if re.search(one, model, re.IGNORECASE)), None
        )


_ALL = ""
_GOOGLE = "https://generativelanguage.googleapis.com/v1beta"

# With no config, the first of these whose key is set is used. So a new row goes last.
PROVIDERS = {
    "openai": Known(
        {RESPONSES: "https://api.openai.com/v1"},
        "gpt-5.4-mini",
        sees=_ALL,
        # Some have more, but charge a higher price for a request above this.
        windows={r"^gpt-([5-9]|4\.1)(?!.*chat)": 272_000, r"^o[134](?!-(mini|preview))": 200_000},
    ),
    "anthropic": Known(
        {MESSAGES: "https://api.anthropic.com"}, "claude-sonnet-5", api_elsewhere=MESSAGES, sees=_ALL
    ),
    "google": Known(
        {GEMINI: _GOOGLE, CHAT: f"{_GOOGLE}/openai"},
        "gemini-3.5-flash",
        keys=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        sees="gemini|gemma",
        windows={"gemini": 1_000_000},
    ),
    "xai": Known(
        {RESPONSES: "https://api.x.ai/v1"},
        "grok-4.7",
        sees="grok-([4-9]|build)|vision",
        windows={r"grok-4\.(3|20)": 1_000_000, r"grok-4\.[5-9]": 500_000, "grok-(4|build)": 256_000},
    ),
    "openrouter": Known(
        {CHAT: "https://openrouter.ai/api/v1"},
        "auto",
        ids={"auto": "openrouter/auto"},
        sees=r"^(anthropic/|google/gemini|openai/gpt-(4o|4\.1|[5-9])|x-ai/grok-[4-9]|(openrouter/)?auto$)",
    ),
    "deepseek": Known(
        {CHAT: "https://api.deepseek.com", MESSAGES: "https://api.deepseek.com/anthropic"},
        "deepseek-v4-pro",
        sees="^deepseek-flash|vision",
        windows={"^deepseek-(v[4-9]|flash)": 1_000_000},
    ),
    "groq": Known({CHAT: "https://api.groq.com/openai/v1"}, "openai/gpt-oss-120b", sees=r"llama-4|qwen3\.6"),
    "mistral": Known(
        {CHAT: "https://api.mistral.ai/v1"},
        "mistral-large-latest",
        sees="^(mistral-(large-latest|medium|small)|pixtral)",
        windows={"^mistral-((large|small)-latest|medium-3-5)": 262_144},
    ),
    "together": Known(
        {CHAT: "https://api.together.xyz/v1"},
        "moonshotai/Kimi-K2.6",
        sees=r"kimi-k(2\.[5-9]|[3-9])",
        windows={r"kimi-k2\.[5-9]|glm-5\.2": 262_144, "deepseek-v4": 512_000},
    ),
    "cerebras": Known({CHAT: "https://api.cerebras.ai/v1"}, "gpt-oss-120b", sees="gemma-4"),
    "moonshot": Known(
        {CHAT: "https://api.moonshot.ai/v1"},
        "kimi-k3",
        sees=r"kimi-k(2\.[5-9]|[3-9])|vision",
        windows={"^kimi-k[3-9]": 1_048_576, r"^kimi-k2\.[5-9]": 262_144},
    ),
    "minimax": Known(
        {MESSAGES: "https://api.minimax.io/anthropic", CHAT: "https://api.minimax.io/v1"},
        "MiniMax-M3",
        sees="minimax-m[3-9]",
        windows={"minimax-m[3-9]": 1_000_000, "minimax-m2": 204_800},
    ),
    "ollama": Known(
        {OLLAMA: "http://127.0.0.1:11434", CHAT: "http://127.0.0.1:11434/v1"}, "default", is_local=True
    ),
    "vllm": Known({CHAT: "http://127.0.0.1:8000/v1"}, is_local=True),
    "lmstudio": Known({CHAT: "http://127.0.0.1:1234/v1"}, keys=("LM_API_TOKEN",), is_local=True),
    "zai": Known({CHAT: "https://api.z.ai/api/paas/v4"}, keys=("ZAI_API_KEY", "Z_AI_API_KEY")),
    "nvidia": Known({CHAT: "https://integrate.api.nvidia.com/v1"}),
    "fireworks": Known({CHAT: "https://api.fireworks.ai/inference/v1"}),
    "deepinfra": Known({CHAT: "https://api.deepinfra.com/v1/openai"}),
    "venice": Known({CHAT: "https://api.venice.ai/api/v1"}),
    "huggingface": Known(
        {CHAT: "https://router.huggingface.co/v1"}, keys=("HUGGINGFACE_HUB_TOKEN", "HF_TOKEN")
    ),
}

_FOR_CHATGPT = "Use codex-cli/<model> for a ChatGPT subscription, or openai/<model> with OPENAI_API_KEY."
_FOR_GOOGLE = "Use google/<model> with GEMINI_API_KEY."
_FOR_CLAUDE = "Use anthropic/<model> with ANTHROPIC_API_KEY."
_THROUGH_A_PROXY = f'Run a proxy such as LiteLLM, and add it as a provider with a baseUrl and api: "{CHAT}".'
_FOR_AZURE = (
    f'Add a provider with the baseUrl https://<resource>.openai.azure.com/openai/v1 and api: "{RESPONSES}".'
)

# These want a login, or requests that are signed. Each has its cure.
UNSERVED_PROVIDERS = {
    "openai-codex": _FOR_CHATGPT,
    "codex": _FOR_CHATGPT,
    "amazon-bedrock": _THROUGH_A_PROXY,
    "bedrock": _THROUGH_A_PROXY,
    "github-copilot": _THROUGH_A_PROXY,
    "copilot": _THROUGH_A_PROXY,
    "google-vertex": _FOR_GOOGLE,
    "vertex": _FOR_GOOGLE,
    "google-gemini-cli": _FOR_GOOGLE,
    "google-antigravity": _FOR_GOOGLE,
    "anthropic-vertex": _FOR_CLAUDE,
    "minimax-portal": "Use minimax/<model> with MINIMAX_API_KEY.",
    "azure-openai-responses": _FOR_AZURE,
    "microsoft-foundry": _FOR_AZURE,
}
UNSERVED_APIS = {
    "openai-chatgpt-responses": _FOR_CHATGPT,
    "openai-codex-responses": _FOR_CHATGPT,
    "azure-openai-responses": _FOR_AZURE,
    "google-vertex": _FOR_GOOGLE,
    "github-copilot": _THROUGH_A_PROXY,
    "bedrock-converse-stream": _THROUGH_A_PROXY,
}


def variable(provider: str, suffix: str) -> str:
    return f"{provider.upper().replace('-', '_')}_{suffix}"


def key_variables(provider: str) -> tuple[str, ...]:
    return PROVIDERS.get(provider, Known()).keys or (variable(provider, "API_KEY"),)
