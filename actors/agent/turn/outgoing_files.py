"""Loading the files that a reply or a tool sends to a chat.

Sending a file shows it as `read` would. So it takes that tool, and passes the same checks and hooks.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from urllib.parse import unquote

import msgspec
from msgspec.structs import replace

from actors.agent.turn import attached
from actors.agent.turn.attempt import Attempt
from actors.agent.turn.receiving import blocking, rich_channel, size_limit
from actors.core import files
from actors.core.turn import media_lines
from actors.model.addresses import Route
from actors.model.attachments import Attachment
from actors.model.errors import Refused, TrioclawError
from actors.model.redaction import error_text
from actors.model.specs import AgentSpec
from actors.model.text import arguments_object, one_line, safe_text
from actors.model.tool import Tool
from actors.model.transcript import IMAGE_TYPES, Entry, ToolCall
from actors.model.validation import checked
from actors.runtime.supervision import report_failure
from actors.tools.media import image_type
from actors.tools.workspace import read_inside

FILES_MAX = 10

_URL = re.compile(r"https?://", re.IGNORECASE)
_HARMLESS_NAME = re.compile(r"\w[\w .,()&'+-]{0,100}")


async def attach_to(attempt: Attempt, tools: Mapping[str, Tool], reply: Entry, *, as_voice: bool) -> Entry:
    """The reply with the files that it names. The line of one that cannot be sent becomes the reason."""
    wanted, lead = media_lines.references(reply.text), attempt.lead
    if wanted and _is_for_client(attempt):
        return replace(reply, attachments=await _load_paths(attempt, tools, wanted.values()))
    if not wanted or not _sends_files(attempt, lead.route):
        return reply
    loader, reasons, seen = Loader(attempt, tools, lead.route), dict[int, str](), dict[str, int]()
    for number, reference in wanted.items():
        if (first := seen.setdefault(reference, number)) in reasons:
            reasons[number] = ""
        elif first == number:
            try:
                await loader.add(Attachment(ref=reference, kind="voice" if as_voice else "document"))
            except Refused as refusal:
                reasons[number] = f"({refusal}) {reference}" if _URL.match(reference) else f"({refusal})"
    return replace(reply, text=media_lines.with_lines(reply.text, reasons), attachments=tuple(loader.blobs))


def _is_for_client(attempt: Attempt) -> bool:
    lead = attempt.lead
    is_asked = lead.kind == "user" and lead.delegation is None and lead.scheduled is None
    return is_asked and lead.route is None and attempt.services.rules.spec.media.keep_reply_files


async def _load_paths(
    attempt: Attempt, tools: Mapping[str, Tool], references: Iterable[str]
) -> tuple[Attachment, ...]:
    """A client gets the reply's lines as they are, so it sees what is missing, and can follow a URL itself."""
    loader = Loader(attempt, tools, None)
    for reference in dict.fromkeys(references):
        if not _URL.match(reference):
            with suppress(Refused):
                await loader.add(Attachment(ref=reference))
    return tuple(loader.blobs)


async def load_all(
    attempt: Attempt, tools: Mapping[str, Tool], route: Route, wanted: Sequence[Attachment]
) -> tuple[Attachment, ...]:
    """Raises `Refused`."""
    if wanted and not _sends_files(attempt, route):
        raise Refused("That channel carries only text, so nothing was sent. Leave the files out.")
    loader = Loader(attempt, tools, route)
    for file in wanted:
        await loader.add(file)
    return tuple(loader.blobs)


def _sends_files(attempt: Attempt, route: Route | None) -> bool:
    channel = rich_channel(attempt, route)
    return channel is not None and channel.sends_files


class Loader:
    """It gathers the files of one message in `blobs`."""

    def __init__(self, attempt: Attempt, tools: Mapping[str, Tool], route: Route | None) -> None:
        self._attempt, self._tools, self._spec = attempt, tools, attempt.services.rules.spec
        self._limit = size_limit(attempt, rich_channel(attempt, route))
        self._tries = 0
        self.blobs: list[Attachment] = []

    async def add(self, wanted: Attachment) -> None:
        """Its `ref` is a path or a URL, unless it has its `data`. Raises `Refused`, whose message names the file."""
        try:
            blob = await blocking(self._attempt, partial(_classified, await self._loaded(wanted)))
        except TrioclawError as error:
            why = error_text(error)
        except Exception as error:  # noqa: BLE001 - a bug in a hook or a download must not cost the reply
            report_failure("Loading a file to send", error)
            why = f"Loading it failed with {type(error).__name__}."
        else:
            self.blobs.append(blob)
            return
        name = files.tidied(replace(wanted, name=wanted.name or wanted.ref.partition("?")[0])).name
        raise Refused(f"The file {name} was not sent. {one_line(safe_text(why), 300)}")

    async def _loaded(self, wanted: Attachment) -> Attachment:
        self._tries += 1
        if self._tries > FILES_MAX:
            raise Refused(f"A message may have {FILES_MAX} files.")
        if wanted.data:
            found = wanted
        elif _URL.match(wanted.ref):
            found = await self._downloaded(wanted.ref)
        else:
            path = unquote(wanted.ref[7:]) if wanted.ref.startswith("file://") else wanted.ref
            found = Attachment(name=path, data=await self._read(path))
        if not found.data:
            raise Refused("It is empty.")
        if len(found.data) > self._limit:
            raise Refused(files.too_large(self._limit))
        if len(found.data) + sum(blob.size for blob in self.blobs) > files.MAX_BYTES:
            raise Refused(f"A message's files may come to {files.in_words(files.MAX_BYTES)} in all.")
        media_type = wanted.media_type or found.media_type
        return replace(wanted, name=wanted.name or found.name, media_type=media_type, data=found.data)

    async def _downloaded(self, url: str) -> Attachment:
        if self._spec.media.download is None or not self._attempt.lead.authority.allows("web_fetch"):
            raise Refused("Downloads are not allowed here.")
        found = await self._spec.media.download(url, self._limit)
        return checked(found, Attachment, "What MediaPolicy.download returned")

    async def _read(self, path: str) -> bytes:
        if files.id_in(path):
            return await attached.load(self._attempt, path)
        read, services = self._tools.get("read"), self._attempt.services
        if read is None or self._spec.workspace is None:
            raise Refused("Sending it takes the tool read, which is not allowed here.")
        if read.needs_approval:
            raise Refused("The tool read needs approval here, so no file of the workspace can be sent.")
        call = ToolCall("media", "read", msgspec.json.encode({"path": path}).decode())
        for hook in services.hooks:
            call = await hook.before_tool(self._attempt.turn_context(), call) or call
        path = checked(arguments_object(call.arguments).get("path"), str, "The path that a hook gave")
        return await blocking(self._attempt, partial(self._read_file, self._spec, path))

    def _read_file(self, spec: AgentSpec, path: str) -> bytes:
        assert spec.workspace is not None
        state_dir = self._attempt.services.tool_host.state_dir
        try:
            return read_inside(spec.workspace, state_dir, path, self._limit + 1, also=spec.readable_folders)
        except (FileNotFoundError, NotADirectoryError):
            raise Refused("There is no such file.") from None
        except OSError as error:
            raise Refused(f"It cannot be read: {error.strerror}.") from None


def _classified(file: Attachment) -> Attachment:
    """Services refuse as a picture what is none, so its bytes decide that. Only audio can be a voice note."""
    own_name, file = file.name.rpartition("/")[2], files.as_blob(file)
    if _HARMLESS_NAME.fullmatch(own_name):
        file = replace(file, name=own_name)
    if (picture_type := image_type(file.data[:64])) in IMAGE_TYPES:
        return replace(file, kind="image", media_type=picture_type)
    if file.media_type.startswith("audio/"):
        return replace(file, kind="voice" if file.kind == "voice" else "audio")
    return replace(file, kind="video" if file.media_type.startswith("video/") else "document")
