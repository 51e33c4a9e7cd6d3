"""From a model's name in the config, `provider/model`, to its backend."""

from fnmatch import fnmatchcase
from typing import Any

import actors
from gateway.config import providers, schema
from gateway.config.endpoints import BACKENDS, Endpoint, endpoint_of
from gateway.config.model_names import respelled
from gateway.config.problems import did_you_mean
from gateway.config.providers import PROVIDERS
from gateway.config.settings import Settings
from gateway.demo import DemoBackend

_CLAUDE_ARGS = [
    "-p",
    *("--input-format", "stream-json"),
    *("--output-format", "stream-json"),
    "--verbose",
    "--include-partial-messages",
]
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
# Both programs lack an effort for `off` and `minimal` that every model takes. With `adaptive` they choose.
_EFFORTS = {"off": "low", "minimal": "low"} | {level: level for level in ("low", "medium", "high", "xhigh")}
_THINKING_ARGS: dict[str, dict[Any, list[str]]] = {
    "claude-cli": {level: ["--effort", effort] for level, effort in (_EFFORTS | {"max": "max"}).items()},
    "codex-cli": {
        level: ["-c", f'model_reasoning_effort="{effort}"']
        for level, effort in (_EFFORTS | {"max": "xhigh"}).items()
    },
}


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
        if listed := self.listed():
            return listed[0]
        own_url = environ.get("OPENAI_BASE_URL")
        if own_url:
            usual = PROVIDERS["openai"].model if "api.openai.com" in own_url else "default"
            return "openai/" + environ.get("OPENAI_MODEL", usual)
        for provider, known in PROVIDERS.items():
            if known.model and any(map(environ.get, providers.key_variables(provider))):
                return f"{provider}/{environ.get(providers.variable(provider, 'MODEL'), known.model)}"
        return DemoBackend.name

    def names_for(self, agent: schema.Agent) -> tuple[str, list[str]]:
        """The agent's model and its fallbacks. An agent with a model of its own inherits no fallbacks."""
        own, shared = model_choice(agent.model), model_choice(self._defaults.model)
        fallbacks = shared.fallbacks if own.fallbacks is None and not own.primary else own.fallbacks
        return own.primary or shared.primary or self.default_name(), fallbacks or []

    def choices(self, policy: schema.ModelPolicy | None) -> dict[str, actors.Backend]:
        """What `/model` may switch to. `agents.defaults.models` and `modelPolicy.allow` are allow lists."""
        names = {name: name for name in self._defaults.models or self.listed()} | self._aliases
        allowed = policy.allow if policy and policy.allow else ["*"]
        found = {
            alias: self.backend(name, "agents.defaults.models", required=False)
            for alias, name in names.items()
            if "*" not in name and any(fnmatchcase(name, pattern) or pattern == alias for pattern in allowed)
        }
        return {alias: backend for alias, backend in found.items() if backend is not None}

    def full_name(self, name: str) -> str:
        name = self._aliases.get(name, name).strip()
        if "/" not in name:
            name = next((full for full in self.listed() if full.partition("/")[2] == name), name)
        if "/" not in name:
            name = {alias.lower(): full for alias, full in self._aliases.items()}.get(name.lower(), name)
        own = [*self._providers, *self._defaults.cli_backends, *_CLI_BACKENDS]
        anthropic = self._providers.get("anthropic", schema.Provider())
        is_own = anthropic.base_url or anthropic.models or self._settings.environ.get("ANTHROPIC_BASE_URL")
        return respelled(name, own, has_own_anthropic=bool(is_own))

    def backend(self, name: str, path: str, *, required: bool) -> actors.Backend | None:
        if problem := self.problem(name):
            report = self._findings.error if required else self._findings.warn
            report(path, problem)
        return self._made.get(self.full_name(name))

    def problem(self, name: str) -> str | None:
        """Why the model cannot be used, and the cure."""
        name = self.full_name(name)
        try:
            if name not in self._made:
                self._made[name] = self._make(name)
        except ValueError as error:
            return f"Cannot use {name}: {error}"
        return None

    def endpoint(self, name: str) -> Endpoint | None:
        """None for a model that is not reached over HTTP. Raises `ValueError` for one that cannot be served."""
        provider, _, model = name.partition("/")
        if not model or name == DemoBackend.name or self._is_cli(provider):
            return None
        return endpoint_of(self._settings, provider, self.entry(provider, model))

    def listed(self) -> list[str]:
        return [
            f"{name}/{model.id}" for name, provider in self._providers.items() for model in provider.models
        ]

    def _make(self, name: str) -> actors.Backend:
        provider, _, model = name.partition("/")
        if name == DemoBackend.name:
            return DemoBackend(self._findings.file)
        if not model:
            raise ValueError(f"a model is named provider/model.{did_you_mean(name, self.listed())}")
        return self._make_cli(provider, model) if self._is_cli(provider) else self._make_http(provider, model)

    def _is_cli(self, provider: str) -> bool:
        return provider in self._defaults.cli_backends or provider in _CLI_BACKENDS

    def entry(self, provider: str, model_id: str) -> schema.Model:
        listed = self._providers.get(provider, schema.Provider()).models
        return next((model for model in listed if model.id == model_id), schema.Model(model_id))

    def _options(self, name: str) -> schema.ModelOptions | None:
        written = self._defaults.models
        return written.get(name) or next(
            (written[one] for one in written if self.full_name(one) == name), None
        )

    def _make_http(self, provider: str, model_id: str) -> actors.Backend:
        settings, path = self._settings, f"models.providers.{provider}"
        written, known = (
            self._providers.get(provider, schema.Provider()),
            PROVIDERS.get(provider, providers.Known()),
        )
        model = self.entry(provider, model_id)
        endpoint = endpoint_of(settings, provider, model)
        api, key = endpoint.api, endpoint.key
        options: dict[str, Any] = {
            "base_url": endpoint.base_url,
            "api_key": key,
            "name": f"{provider}/{model_id}",
            "max_tokens": model.max_tokens,
            "headers": {field: settings.secret(value) or "" for field, value in written.headers.items()},
            "params": _request_params(self._options(f"{provider}/{model_id}"), api),
        }
        if model.input:
            options["takes_images"] = "image" in model.input
        elif api not in (providers.OLLAMA, providers.GEMINI):  # Those backends know for themselves.
            options["takes_images"] = known.takes_images(model_id)
        if window := model.context_tokens or model.context_window or known.window(model_id):
            options["context_window"] = window
        if written.timeout_seconds:
            options["silence_s"] = written.timeout_seconds
        can_list = api not in (providers.MESSAGES, providers.GEMINI)
        listed_first = can_list and model_id == "default" and not written.models
        try:
            return BACKENDS[api](None if listed_first else known.ids.get(model_id, model_id), **options)
        except ValueError as error:
            raise ValueError(f"{error}. Check baseUrl and apiKey in {path}.") from None

    def program(self, provider: str) -> str | None:
        own = self._defaults.cli_backends.get(provider, schema.CliBackend())
        return own.command or _CLI_BACKENDS.get(provider, own).command

    def _make_cli(self, provider: str, model: str) -> actors.Backend:
        own = self._defaults.cli_backends.get(provider, schema.CliBackend())
        base = _CLI_BACKENDS.get(provider, schema.CliBackend())
        if not (program := self.program(provider)):
            raise ValueError(f"set agents.defaults.cliBackends.{provider}.command.")
        args = (base.args if own.args is None else own.args) or []
        resume = (base.resume_args if own.resume_args is None else own.resume_args) or []
        ephemeral = (base.ephemeral_args if own.ephemeral_args is None else own.ephemeral_args) or []
        flag = own.model_arg or base.model_arg
        chosen = [flag, model] if flag and model != "default" else []
        # Arguments of the user's own may set an effort already, or be for a wrapper that takes none.
        has_own_args = own.args is not None or own.resume_args is not None
        return actors.CliBackend(
            [program, *args, *chosen],
            name=f"{provider}/{model}",
            ephemeral_args=ephemeral,
            env=self._settings.texts(own.env),
            resume_command=[program, *resume, *chosen] if resume else [],
            thinking_args=None if has_own_args else _THINKING_ARGS.get(provider),
        )


def model_choice(written: str | schema.ModelChoice | None) -> schema.ModelChoice:
    return written if isinstance(written, schema.ModelChoice) else schema.ModelChoice(written)


def _request_params(options: schema.ModelOptions | None, api: str) -> dict[str, Any]:
    """Pick those of OpenClaw's per-model `params` that belong in a request to the model."""
    written = options.params if options else {}
    params = {
        wire: written[key]
        for key, wire in (("temperature", "temperature"), ("topP", "top_p"))
        if key in written
    }
    if api == providers.MESSAGES and (thinking := written.get("thinking", "off")) != "off":
        params["thinking"] = thinking if isinstance(thinking, dict) else {"type": "adaptive"}
    if api == providers.OLLAMA:
        params |= {key: written[key] for key in ("num_ctx", "keep_alive", "think") if key in written}
    extra = written.get("extra_body", written.get("extraBody"))
    return params | extra if isinstance(extra, dict) else params
