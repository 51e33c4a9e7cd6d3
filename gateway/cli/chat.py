"""`trioclaw chat`: a terminal attached to one session."""

import sys
import uuid
from contextlib import suppress

import click
import trio

from gateway import locator
from gateway.cli.output import plain
from gateway.cli.reach import agent_option
from gateway.config.settings import find_state_dir
from gateway.protocol.client import Client, Disconnected, connect
from gateway.protocol.frames import RpcError
from gateway.protocol.shapes import Json, text_of
from gateway.tasks import background

RETRY_S = 0.5
HISTORY_SHOWN = 20


@click.command("chat")
@click.argument("session", default="main")
@agent_option
@click.option("-m", "--message", help="Send this, print the reply and exit.")
@click.option("--url", help="A gateway elsewhere, such as ws://host:18789.")
@click.option(
    "--token", envvar="TRIOCLAW_GATEWAY_TOKEN", help="The token for --url, or TRIOCLAW_GATEWAY_TOKEN."
)
def command(session: str, agent: str | None, message: str | None, url: str | None, token: str | None) -> None:
    """Talk to SESSION, which is a key or a name such as "main". Each line is a message; /help lists commands.

    It joins a turn in progress, and reconnects by itself. Ctrl-D or Ctrl-C leaves; the turn goes on.
    """
    if url and not token:
        raise click.UsageError("--url needs --token.")
    remote = locator.Location(url, token) if url and token else None
    chat = _Chat(session, agent, remote, attached=message is None and sys.stdin.isatty())
    with suppress(KeyboardInterrupt):
        trio.run(chat.run, message)
    sys.exit(chat.failed)


class _Screen:
    def __init__(self) -> None:
        self._streamed = ""

    def note(self, text: str) -> None:
        self.end_reply()
        click.secho(plain(text), dim=True, err=True)

    def reply(self, text: str) -> None:
        """Print what is new in `text`, the whole reply so far.

        Printed text cannot be taken back, so a reply that starts over begins on a new line.
        """
        if text and text == self._streamed.rstrip():
            return
        if not text.startswith(self._streamed):
            self.end_reply()
        click.echo(plain(text[len(self._streamed) :]), nl=False)
        self._streamed = text

    def end_reply(self) -> None:
        if self._streamed:
            click.echo()
            self._streamed = ""


class _Chat:
    """A chat with one session.

    When not `attached` to a terminal, as in a pipe, it prints only whole replies to its own messages, one at a time.
    """

    def __init__(self, key: str, agent: str | None, remote: locator.Location | None, attached: bool) -> None:
        self.failed = False
        self._key, self._agent, self._remote, self._attached = key, agent, remote, attached
        self._screen = _Screen()
        self._pending: dict[str, str] = {}
        """Our messages that have not ended, by idempotency key."""
        self._changed = trio.Event()
        self._connected = False
        self._provisional = ""
        self._shown_reply: tuple[object, str] | None = None

    async def run(self, message: str | None) -> None:
        async with background() as nursery:
            nursery.start_soon(self._stay_connected)
            if message is not None:
                await self._say(message)
                return
            while line := await trio.to_thread.run_sync(sys.stdin.buffer.readline, abandon_on_cancel=True):
                if text := line.decode("utf-8-sig", "replace").strip():
                    await self._say(text)

    async def _say(self, text: str) -> None:
        self._pending[str(uuid.uuid4())] = text.encode(errors="replace").decode()
        self._notify_change()
        while self._pending and not self._attached:
            await self._changed.wait()

    def _notify_change(self) -> None:
        self._changed.set()
        self._changed = trio.Event()

    async def _stay_connected(self) -> None:
        while True:
            try:
                if (location := self._remote or locator.find(find_state_dir())) is None:
                    raise Disconnected(
                        "No gateway runs on this state folder. Start one with: trioclaw gateway"
                    )
                async with connect(location.url, location.token) as client:
                    await self._follow_session(client)
            except (Disconnected, RpcError) as error:
                # A refused local token is retried: a restarted gateway may not have written its new one yet.
                # A token from --token would stay wrong.
                transient = (
                    isinstance(error, RpcError)
                    and error.fields.get("retryable")
                    and error.code == "UNAVAILABLE"
                )
                if not transient and (not self._connected or (isinstance(error, RpcError) and self._remote)):
                    raise
            await trio.sleep(RETRY_S)

    async def _follow_session(self, client: Client) -> None:
        await client.call("sessions.messages.subscribe", key=self._key, agentId=self._agent)
        page = await client.call(
            "chat.history", sessionKey=self._key, agentId=self._agent, limit=HISTORY_SHOWN
        )
        if self._attached and not self._connected:
            self._show_history(page)
        self._connected = True
        try:
            async with background() as nursery:
                nursery.start_soon(self._send_pending, client)
                async for frame in client.events:
                    self._show(frame["event"], frame["payload"])
        finally:
            if client.socket.closed:
                self._screen.note("[Connection lost. Reconnecting; nothing needs to be sent again.]")

    async def _send_pending(self, client: Client) -> None:
        """After a reconnection everything is sent again: the idempotency keys make that harmless."""
        sent: set[str] = set()
        while True:
            if (run_id := next((one for one in self._pending if one not in sent), None)) is None:
                await self._changed.wait()
                continue
            try:
                answer = await client.call(
                    "chat.send",
                    sessionKey=self._key,
                    agentId=self._agent,
                    message=self._pending[run_id],
                    idempotencyKey=run_id,
                )
            except RpcError as error:
                if error.fields.get("retryable"):
                    await trio.sleep(RETRY_S)
                else:
                    self._end(run_id, "", str(error))
                continue
            sent.add(run_id)
            if answer["status"] not in ("started", "in_flight"):
                end = await client.call("agent.wait", runId=run_id, agentId=self._agent)
                if run_id in self._pending:
                    self._end(run_id, end.get("terminalReply", {}).get("text", ""), end.get("error", ""))

    def _show_history(self, page: Json) -> None:
        self._screen.note(f"[{page['sessionKey']}. /help lists the commands; Ctrl-D leaves.]")
        for message in page["messages"]:
            if message["role"] == "user":
                self._screen.note(f"> {text_of(message)}")
            elif message["role"] == "assistant":
                self._screen.reply(text_of(message))
                self._screen.end_reply()
        for item in page["pendingInputs"]["items"]:
            self._screen.note(f"> {text_of(item['message'])} [queued]")
        if page.get("sessionInfo", {}).get("parked"):
            self._screen.note("[The turn is parked. To see what it waits for: trioclaw waits list]")
        self._screen.reply(page.get("inFlightRun", {}).get("text", ""))

    def _show(self, event: str, payload: Json) -> None:
        message = payload.get("message", {})
        if (
            event == "chat"
            and payload["state"] != "delta"
            and (self._attached or payload["runId"] in self._pending)
        ):
            # Messages that shared a turn each end with the same reply, which is printed only once.
            previous = self._shown_reply
            self._shown_reply = (message.get("timestamp"), text_of(message))
            problem = payload.get("errorMessage", "Stopped." if payload["state"] == "aborted" else "")
            self._end(payload["runId"], "" if previous == self._shown_reply else text_of(message), problem)
        elif not self._attached and payload.get("runId") not in self._pending:
            pass
        elif event == "agent" and payload["stream"] == "run_status":
            self._show_status(payload["data"])
        elif not self._attached:
            self._show_words_before_call(event, payload)
        elif event == "chat":
            self._screen.reply(text_of(message))
        elif (
            event == "agent"
            and payload["stream"] in ("tool", "compaction")
            and payload["data"]["phase"] == "start"
        ):
            self._screen.note(f"[{payload['data'].get('name', 'Compacting the conversation')}]")
        elif event == "agent" and payload["stream"] == "compaction" and not payload["data"]["completed"]:
            self._screen.note("[Compaction failed]")
        elif (
            event == "session.message"
            and message["role"] == "user"
            and message["__openclaw"].get("runId") not in self._pending
        ):
            self._screen.note(f"> {text_of(message)}")

    def _show_status(self, status: Json) -> None:
        """A turn that is parked for a time or for another session goes on by itself, and needs no note."""
        if status["phase"] in ("waiting_for_model", "queued"):
            self._screen.note(f"[{status['message']}]")
        elif any(wait["kind"] in ("approval", "signal") for wait in status.get("waits", ())):
            self._screen.note(f"[{status['message']} See: trioclaw waits list]")

    def _show_words_before_call(self, event: str, payload: Json) -> None:
        """Output that a program reads gets no provisional text, only what a tool call has made final."""
        if event == "chat":
            self._provisional = text_of(payload["message"])
        elif event == "agent" and payload["stream"] == "tool":
            self._screen.reply(self._provisional)
            self._screen.end_reply()
            self._provisional = ""

    def _end(self, run_id: str, text: str, problem: str) -> None:
        self._provisional = ""
        self._screen.reply(text)
        self._screen.end_reply()
        if problem:
            self._screen.note(f"[{problem}]")
            self.failed = not self._attached
        self._pending.pop(run_id, None)
        self._notify_change()
