"""One conversation moves through every backend. The stand-in checks each request against the official SDK."""

import json
import sys

from tests.support.api_rules import NO_SIGNATURE, seal
from tests.support.apis import Answer, ApiServer
from tests.support.process import ROOT, until
from tests.support.served import transcript

APIS = {
    "responses": "openai-responses",
    "gemini": "google-generative-ai",
    "ollama": "ollama",
    "chat": "openai-completions",
    "anthropic": "anthropic-messages",
}
PROGRAMS = {"claude-cli": ["--effort", "medium"], "codex-cli": ["-c", 'model_reasoning_effort="medium"']}
IMAGE = {"type": "image", "mimeType": "image/png", "content": "cG5n"}


async def test_a_conversation_with_tools_an_image_and_reasoning_survives_a_kill_and_a_move_to_each_backend(
    process, tmp_path
):
    """The gateway is killed in the middle of each model's tool calls. The next model ends that turn."""
    program = tmp_path / "program"
    program.write_text(f"#!{sys.executable}\n{(ROOT / 'tests/support/moving_program.py').read_text()}")
    program.chmod(0o700)

    def hang(body):
        api.released.wait()
        return []

    with ApiServer() as api:
        providers = {
            name: {
                "baseUrl": api.url if kind.startswith("openai") else api.root,
                "api": kind,
                "models": [{"id": "m", "input": ["text", "image"]}],
            }
            for name, kind in APIS.items()
        }
        process.config["models"] = {"providers": providers}
        options = {"ollama/m": {"params": {"num_ctx": 40_000}}}
        order, sent = [*APIS, *PROGRAMS, "responses"], []
        for number, name in enumerate(order):
            is_first, is_last, record = number == 0, number == len(order) - 1, tmp_path / name
            calls = (("write", {"path": f"{name}.txt", "content": name}), ("session_status", {}))
            api.steps = [] if is_first else [Answer(f"Answer {number - 1}", "Nearly done.")]
            api.steps += [Answer("Working.", "Two calls.", calls), hang]
            api.requests.clear()
            defaults = {"model": f"{name}/m", "thinkingDefault": "medium", "models": options}
            if name in PROGRAMS:
                env = {"RECORD": str(record), "ANSWER": f"Answer {number - 1}"}
                defaults["cliBackends"] = {name: {"command": str(program), "env": env}}
            process.config["agents"] = {"defaults": defaults}
            await process.start()
            async with process.connect() as client:
                if not is_first:
                    end = await client.call("agent.wait", runId=f"run {number - 1}", timeoutMs=60_000)
                    assert end["status"] == "ok", end
                if is_last:
                    lines = await transcript(client, "chat")
                else:
                    message = {"message": f"Question {number}", "attachments": [IMAGE] if is_first else []}
                    await client.call(
                        "chat.send", sessionKey="chat", idempotencyKey=f"run {number}", **message
                    )
                    hangs = record.with_suffix(".hangs")
                    await until(lambda: hangs.exists() or len(api.requests) == (3 if number else 2))  # noqa: B023
                process.kill()
            sent.append(record.read_text() if name in PROGRAMS else json.dumps(api.requests[-1]))

    for number, (name, body) in enumerate(zip(order, sent, strict=True)):
        assert ("cannot see" if name in PROGRAMS else IMAGE["content"]) in body, name
        assert body.count("Working.") == min(number + 1, len(APIS)), name
        assert [maker for maker in APIS if seal(maker) in body] == (
            [name] if name in ("responses", "gemini", "anthropic") else []
        )
        assert name not in PROGRAMS or json.loads(body)["args"][-2:] == PROGRAMS[name]
    assert sent[1].count(NO_SIGNATURE) == 1 and '"num_ctx": 40000' in sent[2]
    said = [line for line in lines if line.startswith(("user", "assistant: Answer"))]
    assert said == [
        line for n in range(len(order) - 1) for line in (f"user: Question {n}", f"assistant: Answer {n}")
    ]
    assert len(list(process.state.rglob("*.txt"))) == len(APIS)
