"""The built-in demo model, which answers when no real model is configured."""

from pathlib import Path

import trio

import actors

PACE_S = 0.01


class DemoBackend(actors.Backend):
    name = "demo/demo"

    def __init__(self, config_file: Path) -> None:
        self._config_file = config_file

    async def complete(self, request: actors.Request, stream: actors.Stream) -> actors.Completion:
        heard = " ".join(request.messages[-1].text[:200].split())
        text = (
            f"This is trioclaw's built-in demo model, not a real one. You said: {heard}\n\n"
            "For a real model, run `trioclaw onboard`. Or start the gateway with a provider's key set, such as "
            "`OPENAI_API_KEY`, `ANTHROPIC_API_KEY` or `GEMINI_API_KEY`, or with `OPENAI_BASE_URL` for a local server. "
            f"Or set `agents.defaults.model` in `{self._config_file}`."
        )
        for index, word in enumerate(text.split(" ")):
            stream.text(f" {word}" if index else word)
            await trio.sleep(PACE_S)
        return actors.Completion(text)
