"""From a model's name in the config, `provider/model`, to its backend."""

from fnmatch import fnmatchcase
from typing import Any

import actors
from gateway.config import schema
from gateway.config.problems import did_you_mean
from gateway.config.section import SecretRef
from gateway.config.settings import Settings
from gateway.demo import DemoBackend

OPENAI_MODEL = "gpt-5.4-mini"
ANTHROPIC_MODEL = "claude-sonnet-5"

# Providers that need no entry in the config. The key is read from <PROVIDER>_API_KEY.
_BASE_URLS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "openrouter": "https://openrouter.ai/api/v1",
    "ollama": "http://127.0.0.1:11434/v1",
    "vllm": "http://127.0.0.1:8000/v1",
}
_CLAUDE_ARGS = ["-p", "--output-format", "stream-json", "--verbose", "--include-partial-messages"]
_CLI_BACKENDS = {
    "claude-cli": schema.CliBackend(
        "claude",
        _CLAUDE_ARGS,
        [*_CLAUDE_ARGS, "--resume", "{sessionId}"],
        ["--no-session-persistence"],
        "--model",
    ),
    "codex-cli": schema.CliBackend(
        "codex",
        ["exec", "--json", "--skip-git-repo-check"],
        ["exec", "resume", "{sessionId}", "-", "--json", "--skip-git-repo-check"],
        ["--ephemeral"],
        "--model",
    ),
}
_APIS = ("openai-completions", "openai-responses", "ollama", "anthropic-messages")


class Catalog:
    """Agents that name one model share its backend, and so its connections."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._findings = settings, settings.findings
        self._providers, self._defaults = settings.config.models.providers, settings.config.agents.defaults
        self._aliases = {
            options.alias: name for name, options in self._defaults.models.items() if options.alias
        }
        self._made: dict[str, actors.Backend] = {}

    def default_name(self) -> str:
        environ = self._settings.environ
        if listed := self._listed():
            return listed[0]
        if environ.get("OPENAI_API_KEY") or environ.get("OPENAI_BASE_URL"):
            own_server = "api.openai.com" not in environ.get("OPENAI_BASE_URL", _BASE_URLS["openai"])
            return "openai/" + environ.get("OPENAI_MODEL", "default" if own_server else OPENAI_MODEL)
        if environ.get("ANTHROPIC_API_KEY"):
            return "anthropic/" + environ.get("ANTHROPIC_MODEL", ANTHROPIC_MODEL)
        return DemoBackend.name

    def choices(self, policy: schema.ModelPolicy | None) -> dict[str, actors.Backend]:
        """What `/model` may switch to. `agents.defaults.models` and `modelPolicy.allow` are allow lists."""
        names = {name: name for name in self._defaults.models or self._listed()} | self._aliases
        allowed = policy.allow if policy and policy.allow else ["*"]
        found = {
            alias: self.backend(name, "agents.defaults.models", required=False)
            for alias, name in names.items()
            if "*" not in name and any(fnmatchcase(name, pattern) or pattern == alias for pattern in allowed)
        }
        return {alias: backend for alias, backend in found.items() if backend is not None}

    def backend(self, name: str, path: str, *, required: bool) -> actors.Backend | None:
        name = self._aliases.get(name, name).strip()
        if "/" not in name:
            name = next((full for full in self._listed() if full.partition("/")[2] == name), name)
        try:
            if name not in self._made:
                self._made[name] = self._make(name)
        except ValueError as error:
            report = self._findings.error if required else self._findings.warn
            report(path, f"Cannot use {name}: {error}")
        return self._made.get(name)

    def _listed(self) -> list[str]:
        return [
            f"{name}/{model.id}" for name, provider in self._providers.items() for model in provider.models
        ]

    def _make(self, name: str) -> actors.Backend:
        provider, _, model = name.partition("/")
        if name == DemoBackend.name:
            return DemoBackend(self._findings.file)
        if not model:
            raise ValueError(f"a model is named provider/model.{did_you_mean(name, self._listed())}")
        if provider in self._defaults.cli_backends or provider in _CLI_BACKENDS:
            return self._make_cli(provider, model)
        if provider not in self._providers and provider not in _BASE_URLS:
            hint = did_you_mean(provider, [*self._providers, *_BASE_URLS])
            raise ValueError(f"add its provider as models.providers.{provider}, with a baseUrl.{hint}")
        return self._make_http(provider, model)

    def _make_http(self, provider: str, model_id: str) -> actors.Backend:
        settings, path = self._settings, f"models.providers.{provider}"
        written = self._providers.get(provider, schema.Provider())
        model = next((model for model in written.models if model.id == model_id), schema.Model(model_id))
        api = model.api or written.api or ("anthropic-messages" if provider == "anthropic" else _APIS[0])
        if api not in _APIS:
            raise ValueError(
                f'{path}.api is not one that trioclaw speaks. Use "{_APIS[0]}" or "{_APIS[-1]}".'
            )
        variable = provider.upper().replace("-", "_")
        base_url = (
            written.base_url or settings.environ.get(f"{variable}_BASE_URL") or _BASE_URLS.get(provider, "")
        )
        if api == "ollama":
            base_url = base_url.rstrip("/").removesuffix("/v1") + "/v1"
        key = (
            settings.secret(written.api_key)
            if written.api_key
            else settings.environ.get(f"{variable}_API_KEY")
        )
        if isinstance(written.api_key, SecretRef) and key is None:
            self._findings.warn(
                f"{path}.apiKey", 'No key found. Only source: "env" is read; set that variable.'
            )
        options: dict[str, Any] = {
            "base_url": base_url,
            "api_key": key,
            "name": f"{provider}/{model_id}",
            "max_tokens": model.max_tokens,
            "headers": {field: settings.secret(value) or "" for field, value in written.headers.items()},
            "takes_images": "image" in model.input if model.input else provider in ("openai", "anthropic"),
            "params": _request_params(self._defaults.models.get(f"{provider}/{model_id}"), api),
        }
        if window := model.context_tokens or model.context_window:
            options["context_window"] = window
        if written.timeout_seconds:
            options["silence_s"] = written.timeout_seconds
        try:
            if api == "anthropic-messages":
                return actors.AnthropicBackend(model_id, **options)
            listed_first = model_id == "default" and not written.models
            return actors.OpenAIBackend(None if listed_first else model_id, **options)
        except ValueError as error:
            raise ValueError(f"{error}. Check baseUrl and apiKey in {path}.") from None

    def _make_cli(self, provider: str, model: str) -> actors.Backend:
        own = self._defaults.cli_backends.get(provider, schema.CliBackend())
        base = _CLI_BACKENDS.get(provider, schema.CliBackend())
        if not (program := own.command or base.command):
            raise ValueError(f"set agents.defaults.cliBackends.{provider}.command.")
        args = (base.args if own.args is None else own.args) or []
        resume = (base.resume_args if own.resume_args is None else own.resume_args) or []
        ephemeral = (base.ephemeral_args if own.ephemeral_args is None else own.ephemeral_args) or []
        flag = own.model_arg or base.model_arg
        chosen = [flag, model] if flag and model != "default" else []
        return actors.CliBackend(
            [program, *args, *chosen],
            name=f"{provider}/{model}",
            ephemeral_args=ephemeral,
            env=own.env,
            resume_command=[program, *resume, *chosen] if resume else [],
        )


def _request_params(options: schema.ModelOptions | None, api: str) -> dict[str, Any]:
    """Pick those of OpenClaw's per-model `params` that belong in a request to the model."""
    written = options.params if options else {}
    params = {
        wire: written[key]
        for key, wire in (("temperature", "temperature"), ("topP", "top_p"))
        if key in written
    }
    if api == "anthropic-messages" and (thinking := written.get("thinking", "off")) != "off":
        params["thinking"] = thinking if isinstance(thinking, dict) else {"type": "adaptive"}
    extra = written.get("extra_body", written.get("extraBody"))
    return params | extra if isinstance(extra, dict) else params
