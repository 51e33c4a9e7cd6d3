"""Files as the gateway adds to them: the config, transcription, URLs, `chat.send` and `exec`."""

import base64
import email
import json
import re

import pytest

from actors import Attachment, Refused, ToolError, Transcriber
from gateway.config.agents import agent_specs
from gateway.config.settings import load_settings
from tests.support.process import write_config
from tests.support.rig import call, text_in
from tests.support.served import serve, turn
from tests.support.shell import need_bubblewrap, shell, use
from tests.support.web import Network, Site, answer, redirect

VOICE = Attachment(kind="voice", name="from Ann.opus", media_type="audio/ogg", data=b"OggS\r\n--\xff")


def policy_of(state, config, **environ):
    write_config(state, config)
    settings = load_settings(state, environ)
    return agent_specs(settings)[0].media, [problem.path for problem in settings.findings.warnings]


def path_in(request):
    return re.findall(r"/attachments/\w+/\S+", text_in(request))[-1]


@pytest.fixture
def whisper(model):
    """It keeps each request's form, by field, as a file's name and the content."""

    def take(path, headers, data):
        form = email.message_from_bytes(f"content-type: {headers['content-type']}\r\n\r\n".encode() + data)
        model.requests.append(
            {
                part.get_param("name", header="content-disposition"): (
                    part.get_filename(),
                    part.get_payload(decode=True),
                )
                for part in form.get_payload()
            }
        )
        return model.steps.pop(0)

    model.answer = take
    return model


async def test_a_recording_is_sent_in_the_form_that_the_official_client_uses(whisper):
    import openai

    whisper.steps = [(200, {}, {"text": "Hello"})] * 2
    with openai.OpenAI(base_url=whisper.url, api_key="the-key") as client:
        client.audio.transcriptions.create(model="m", language="de", file=("audio.ogg", VOICE.data))
    assert await Transcriber("m", base_url=whisper.url, api_key="the-key", language="de")(VOICE) == "Hello"
    assert whisper.requests[0] == whisper.requests[1]
    assert len({(path, headers["authorization"]) for path, headers, _ in whisper.heads}) == 1


async def test_the_next_model_transcribes_what_the_first_could_not(state, whisper, monkeypatch):
    monkeypatch.setattr("actors.backends.transcription.BACKOFF_S", (0, 0))
    whisper.steps = [(401, {}, {}), (503, {}, {}), (200, {}, {"text": "Hello"}), (400, {}, {}), (200, {}, {})]
    models = [{"provider": "local", "model": name, "capabilities": ["audio"]} for name in "ab"]
    config = {
        "models": {"providers": {"local": {"baseUrl": whisper.url}}},
        "tools": {"media": {"models": models, "audio": {"preferredModel": "local/b"}}},
    }
    policy, _ = policy_of(state, config)
    assert await policy.transcribe(VOICE) == "Hello"
    assert [form["model"][1] for form in whisper.requests] == [b"b", b"a", b"a"]
    with pytest.raises(Refused, match="HTTP 400"):
        await policy.transcribe(VOICE)


WHISPER = {"provider": "openai", "model": "whisper-1"}


@pytest.mark.parametrize(
    ("media", "transcribes", "warned"),
    [
        (None, False, None),
        ({"models": [{"provider": "openai", "model": "gpt-5"}]}, False, None),
        ({"models": [WHISPER]}, True, None),
        ({"audio": {"models": [WHISPER]}}, True, None),
        ({"audio": {"enabled": True}}, True, None),
        ({"models": [WHISPER], "audio": {"enabled": False}}, False, None),
        ({"models": [WHISPER], "audio": {"enabled": "no"}}, False, "audio.enabled"),
        ({"models": [WHISPER], "audio": False}, False, "audio"),
        ({"models": [WHISPER], "audio": {"scope": {"default": "deny"}}}, False, "audio.scope"),
        ({"models": [WHISPER | {"baseUrl": 8080}]}, False, "models.0.baseUrl"),
        ({"models": [{"type": "cli", "command": "whisper", "capabilities": ["audio"]}]}, False, "models.0"),
    ],
)
def test_audio_goes_only_where_the_config_asks_for_it(state, media, transcribes, warned):
    policy, warnings = policy_of(state, {"tools": {"media": media}}, OPENAI_API_KEY="the-key")
    assert (policy.transcribe is not None) == transcribes
    assert [path for path in warnings if "media" in path] == ([f"tools.media.{warned}"] if warned else [])


def test_a_channels_own_limit_comes_before_the_shared_one(state):
    config = {
        "agents": {"defaults": {"mediaMaxMb": 5, "imageMaxDimensionPx": "large"}},
        "channels": {"telegram": {"botToken": "1:a", "mediaMaxMb": 50}},
    }
    policy, warnings = policy_of(state, config)
    assert (policy.max_bytes, policy.max_bytes_by_channel, policy.image_max_px) == (
        5 << 20,
        {"telegram": None},
        1200,
    )
    assert "agents.defaults.imageMaxDimensionPx" in warnings


async def test_a_url_in_a_reply_is_downloaded_under_the_guard(state, nursery, monkeypatch):
    Network(monkeypatch)
    site = await Site().start(nursery)
    site.pages = {"/a%20b.csv": answer("a,b", "text/csv"), "/away": redirect(site.url("/", "other.test"))}
    closed, _ = policy_of(state, {})
    for url in (site.url("/a%20b.csv"), f"https://site.test:{site.port}/"):
        with pytest.raises(ToolError):
            await closed.download(url, 100)
    assert not site.connections
    assert policy_of(state, {"tools": {"deny": ["group:web"]}})[0].download is None

    web = {"fetch": {"ssrfPolicy": {"allowedHostnames": ["site.test"]}}}
    policy, _ = policy_of(state, {"tools": {"enable": ["web_fetch"], "web": web}})
    assert await policy.download(site.url("/a%20b.csv"), 100) == Attachment(
        name="a b.csv", media_type="text/csv", data=b"a,b"
    )
    for path, most in (("/a%20b.csv", 2), ("/missing", 100), ("/away", 100)):
        with pytest.raises(ToolError):
            await policy.download(site.url(path), most)
    assert len(site.asked) == 4


async def test_a_clients_document_is_read_and_shows_in_the_history(state):
    steps = (
        lambda request: call("read", json.dumps({"path": path_in(request)})),
        lambda request: request.messages[-1].text,
    )
    file = {"fileName": "a.csv", "mimeType": "text/csv", "content": base64.b64encode(b"x,4711").decode()}
    async with serve(state, None, *steps) as served, served.connect() as client:
        assert "x,4711" in await turn(client, "chat", "", attachments=[file])
        first = (await client.call("chat.history", sessionKey="chat"))["messages"][0]
    [file] = first["attachments"]
    assert (file["fileName"], file["mimeType"], file["sizeBytes"]) == ("a.csv", "text/csv", 6)


@pytest.mark.parametrize("sandboxed", [True, False])
async def test_a_command_reads_its_conversations_file_and_no_others(state, sandboxed, monkeypatch):
    if sandboxed:
        need_bubblewrap()
    else:
        monkeypatch.setattr("gateway.tools.shell.gate.sandbox_for", lambda *_: "There is none.")
    async with shell(state, mode="full", unconfined=not sandboxed) as sh:
        await sh.say("Keep", attachments=(Attachment(name="a.csv", data=b"x,4711"),))
        path = path_in(sh.served.backend.requests[0])
        assert await sh.exec(f"cat {path}") == "x,4711"
        assert "4711" not in await sh.say(use("exec", command=f"cat {path}"), "other")
        if sandboxed:
            assert await sh.exec("cat /att*/*/*; ls /proc/self/fd") == "x,47110\n1\n2\n3"
