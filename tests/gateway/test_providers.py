"""Providers in the config, and `trioclaw models`. Every call goes to a server on loopback."""

import json
import sys

import pytest
from click.testing import CliRunner

from actors import Entry, Request
from gateway.cli import main
from gateway.config.agents import agent_specs
from gateway.config.models import Catalog
from gateway.config.settings import load_settings
from tests.support.process import write_config
from tests.support.provider_streams import answer, chat, chat_call, refusal

CHAT, RESPONSES, MESSAGES = "openai-completions", "openai-responses", "anthropic-messages"
GOOGLE = "https://generativelanguage.googleapis.com/v1beta"
CLASSES = {
    CHAT: "OpenAIBackend",
    RESPONSES: "ResponsesBackend",
    MESSAGES: "AnthropicBackend",
    "google-generative-ai": "GeminiBackend",
    "ollama": "OllamaBackend",
}


def run(*args):
    result = CliRunner().invoke(main, args, catch_exceptions=False)
    return result.exit_code, json.loads(result.stdout) if "--json" in args else result.stdout


def reached(state, environ, name=None):
    catalog = Catalog(load_settings(state, environ))
    name = name or catalog.default_name()
    endpoint = catalog.endpoint(name)
    assert type(catalog.backend(name, "", required=True)).__name__ == CLASSES[endpoint.api]
    return name.partition("/")[0], endpoint.api, endpoint.base_url, endpoint.key


@pytest.mark.parametrize(
    ("variable", "provider", "api", "url"),
    [
        ("OPENAI", "openai", RESPONSES, "https://api.openai.com/v1"),
        ("ANTHROPIC", "anthropic", MESSAGES, "https://api.anthropic.com"),
        ("GEMINI", "google", "google-generative-ai", GOOGLE),
        ("GOOGLE", "google", "google-generative-ai", GOOGLE),
        ("XAI", "xai", RESPONSES, "https://api.x.ai/v1"),
        ("OPENROUTER", "openrouter", CHAT, "https://openrouter.ai/api/v1"),
        ("DEEPSEEK", "deepseek", CHAT, "https://api.deepseek.com"),
        ("GROQ", "groq", CHAT, "https://api.groq.com/openai/v1"),
        ("MISTRAL", "mistral", CHAT, "https://api.mistral.ai/v1"),
        ("TOGETHER", "together", CHAT, "https://api.together.xyz/v1"),
        ("CEREBRAS", "cerebras", CHAT, "https://api.cerebras.ai/v1"),
        ("MOONSHOT", "moonshot", CHAT, "https://api.moonshot.ai/v1"),
        ("MINIMAX", "minimax", MESSAGES, "https://api.minimax.io/anthropic"),
        ("OLLAMA", "ollama", "ollama", "http://127.0.0.1:11434"),
    ],
)
def test_a_provider_needs_only_its_key(state, variable, provider, api, url):
    assert reached(state, {f"{variable}_API_KEY": "its-key"}) == (provider, api, url, "its-key")


@pytest.mark.parametrize(
    ("more", "name"),
    [
        ({"OPENAI_API_KEY": "k", "ANTHROPIC_API_KEY": "k"}, "openai/gpt-5.4-mini"),
        ({"OPENAI_BASE_URL": "http://127.0.0.1:1/v1", "ANTHROPIC_API_KEY": "k"}, "openai/default"),
        ({"ANTHROPIC_API_KEY": "k", "ANTHROPIC_MODEL": "mine"}, "anthropic/mine"),
        ({"GOOGLE_MODEL": "mine", "OPENAI_API_KEY": ""}, "google/mine"),
    ],
)
def test_a_new_providers_key_does_not_change_what_was_chosen(state, more, name):
    environ = {"GEMINI_API_KEY": "k", "GROQ_API_KEY": "k"} | more
    assert agent_specs(load_settings(state, environ))[0].backend.name == name


OWN = "http://127.0.0.1:1/v1"


@pytest.mark.parametrize(
    ("provider", "entry", "environ", "api", "url"),
    [
        ("openai", {"baseUrl": OWN}, {}, CHAT, OWN),
        ("openai", {}, {"OPENAI_BASE_URL": OWN}, CHAT, OWN),
        ("openai", {"apiKey": "k"}, {}, RESPONSES, "https://api.openai.com/v1"),
        ("openai", {"api": CHAT}, {}, CHAT, "https://api.openai.com/v1"),
        ("anthropic", {"baseUrl": OWN}, {}, MESSAGES, OWN),
        ("google", {"baseUrl": OWN}, {}, CHAT, OWN),
        ("google", {"api": CHAT}, {}, CHAT, f"{GOOGLE}/openai"),
        ("minimax", {"baseUrl": OWN}, {}, CHAT, OWN),
        ("ollama", {}, {"OLLAMA_BASE_URL": OWN}, CHAT, OWN),
        ("ollama", {"api": CHAT}, {}, CHAT, "http://127.0.0.1:11434/v1"),
        ("github-copilot", {"baseUrl": OWN}, {}, CHAT, OWN),
    ],
)
def test_a_new_default_api_applies_only_without_a_base_url(state, provider, entry, environ, api, url):
    write_config(state, {"models": {"providers": {provider: entry}}})
    assert reached(state, environ, f"{provider}/m")[1:3] == (api, url)


def test_a_server_named_google_keeps_the_key_that_it_had(state):
    environ = {"GEMINI_API_KEY": "new", "GOOGLE_API_KEY": "old"}
    assert reached(state, environ, "google/m")[3] == "new"
    assert reached(state, environ | {"GOOGLE_BASE_URL": OWN}, "google/m")[3] == "old"


def configure(state, url, provider="mine", defaults=None, **entry):
    providers = {provider: {"baseUrl": url, "models": [{"id": "m"}], **entry}}
    write_config(state, {"models": {"providers": providers}, "agents": {"defaults": defaults or {}}})


@pytest.mark.parametrize(("api", "suffix"), [("ollama", "/v1"), ("ollama", ""), (RESPONSES, "/v1")])
async def test_a_config_whose_server_has_only_chat_completions_keeps_working(state, model, api, suffix):
    model.answer = lambda path, *_: chat() if path == "/v1/chat/completions" else (404, {}, "Not Found")
    configure(state, model.url.removesuffix("/v1") + suffix, api=api)
    backend = agent_specs(load_settings(state))[0].backend
    assert (await answer(backend, Request("", [Entry("user", "hi")]))).text == "ok"


@pytest.mark.parametrize(("own_args", "is_json"), [(None, True), (["-p", "--verbose"], False)])
async def test_claude_gets_json_unless_the_config_has_its_own_args(state, tmp_path, own_args, is_json):
    program = tmp_path / "claude"
    program.write_text(
        f"#!{sys.executable}\nimport json, sys; print(json.dumps(dict(type='result', result=sys.stdin.read())))"
    )
    program.chmod(0o700)
    own = {"claude-cli": {"command": str(program), "args": own_args}}
    write_config(state, {"agents": {"defaults": {"model": "claude-cli/default", "cliBackends": own}}})
    reply = await answer(agent_specs(load_settings(state))[0].backend, Request("", [Entry("user", "/hi")]))
    assert json.loads(reply.text)["client_composed"] if is_json else reply.text == "/hi"


def doctor():
    return "\n".join(check["detail"] for check in run("doctor", "--json", "--no-model")[1]["checks"])


@pytest.mark.parametrize(
    ("provider", "url", "better"),
    [("openai", OWN, RESPONSES), ("box", "http://127.0.0.1:11434/v1", "ollama"), ("mine", OWN, None)],
)
def test_doctor_suggests_the_better_api_until_one_is_chosen(state, provider, url, better):
    configure(state, url, provider, {"model": f"{provider}/m"})
    assert (f'has "{better}", set models.providers.{provider}.api' in doctor()) == bool(better)
    configure(state, url, provider, api=CHAT)
    assert "has a base URL" not in doctor()


@pytest.mark.parametrize("more", [{}, {"session": {"idleMinutes": 5}}], ids=["valid", "retired key"])
def test_what_cannot_be_served_is_named_at_import_and_by_doctor(tmp_path, more):
    chosen = {
        "primary": "openai-codex/gpt-5.4",
        "fallbacks": ["google/gemini-3.5-flash", "github-copilot/x", "acme/x"],
    }
    providers = {"aws": {"baseUrl": OWN, "api": "bedrock-converse-stream"}}
    config = {"agents": {"defaults": {"model": chosen}}, "models": {"providers": providers}}
    write_config(tmp_path / "theirs", config | more)
    code, imported = run("import", str(tmp_path / "theirs"))
    for text in (imported, doctor()):
        assert (
            "Use codex-cli/<model>" in text and "sign in to github-copilot" in text and "google/" not in text
        )
        assert "models.providers.acme, with a baseUrl" in text and '"bedrock-converse-stream"' in text
    assert code == 0


def test_models_list_shows_each_model_and_why_one_is_not_ready(state, model):
    defaults = {
        "model": {"primary": "m", "fallbacks": ["groq/x", "openai-codex/x"]},
        "models": {"mine/m": {"alias": "a"}},
    }
    configure(state, f"{model.url}?key=hidden-key", defaults=defaults, apiKey="hidden-too")
    code, listed = run("models", "list", "--json")
    assert [(row["key"], row["api"], row["available"], row["tags"]) for row in listed["models"]] == [
        ("mine/m", CHAT, True, ["default", "alias:a"]),
        ("groq/x", CHAT, False, ["fallback"]),
        ("openai-codex/x", None, False, ["fallback"]),
    ]
    assert code == 0 and "hidden" not in json.dumps(listed) and not model.requests
    shown = run("models", "list", "--all")[1]
    assert "Set GROQ_API_KEY" in shown and "minimax/MiniMax-M3" in shown


def test_models_list_shows_ollamas_window_only_if_the_config_sets_it(state):
    models = {"ollama/a": {}, "ollama/b": {"params": {"num_ctx": 9000}}}
    write_config(state, {"agents": {"defaults": {"model": "ollama/a", "models": models}}})
    assert [row["contextWindow"] for row in run("models", "list", "--json")[1]["models"]] == [None, 9000]


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (chat_call(name="ping", arguments='{"word":"hello"}'), None),
        (chat("Hello"), "did not call the tool"),
        (chat_call(name="ping", arguments="{word"), "wrong name or arguments"),
        (refusal("Incorrect API key: sk-secret-key", 401), "Check its apiKey"),
        (refusal("No such thing", 404), "does not have this model"),
    ],
    ids=range(5),
)
def test_models_test_makes_one_call_with_a_tool_and_says_what_is_wrong(state, model, step, words):
    model.steps = [step]
    configure(state, model.url, apiKey="sk-secret-key")
    code, tested = run("models", "test", "--json")
    [result], [body] = tested["models"], model.requests
    assert (code, tested["ok"], result["model"]) == (int(bool(words)), not words, "mine/m") and body["tools"]
    assert (words or "calls tools") in result["detail"] and "sk-secret-key" not in result["detail"]


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ([], "demo model"),
        (["gogle/x"], 'Did you mean "google"'),
        (["llama"], "provider/model"),
        (["xai/x"], "XAI_API_KEY"),
    ],
)
def test_models_test_needs_no_call_to_see_some_faults(model, monkeypatch, names, words):
    monkeypatch.setenv("HTTPS_PROXY", model.url.removesuffix("/v1"))
    code, shown = run("models", "test", *names)
    assert code == 1 and shown.startswith("PROBLEM") and words in shown and not model.closed_one.is_set()


def test_a_missing_program_is_not_ready(state, tmp_path):
    own = {"codex-cli": {"command": str(tmp_path / "absent")}}
    write_config(state, {"agents": {"defaults": {"model": "codex-cli/default", "cliBackends": own}}})
    assert "is not found" in run("models", "list")[1] and "Install it" in run("models", "test")[1]
