"""Fetching the files of a turn's messages, and making them into what a model takes."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import trio
from msgspec.structs import replace

from actors.agent.turn.attempt import Attempt
from actors.core import files
from actors.core.delivery import channel_id
from actors.core.session import received
from actors.model.addresses import Route
from actors.model.attachments import Attachment
from actors.model.channel import DeliveryError
from actors.model.errors import Refused, TrioclawError, Unavailable
from actors.model.inputs import Input
from actors.model.redaction import error_text
from actors.model.rich_channel import RichChannel
from actors.model.text import cut_middle, safe_text
from actors.model.transcript import Entry, Image
from actors.model.turn_commands import Failure, KeepFile
from actors.model.validation import checked
from actors.runtime.supervision import report_failure
from actors.tools import media

T = TypeVar("T")

BACKOFF_S = (1, 2, 4, 8, 15, 30, 60)
STORE_BACKOFF_S = (1, 4, 15, 0)
FETCH_WITHIN_S = 300
"""For one try. No further try begins once this long has passed since the first."""
TRANSCRIBE_WITHIN_S = 600
TRANSCRIPT_MAX_CHARS = 100_000
PASTE_MAX_CHARS = 50_000
INCOGNITO_MAX_BYTES = 20 << 20
"""All of an agent's incognito threads share one store in memory, which a few large files would fill."""


async def receive_files(attempt: Attempt) -> Failure | None:
    """Commit every file that the turn still lacks. It fails only if that leaves nothing to answer."""
    while attempt.row.turn and (wanted := received.next_file(attempt.row.turn, attempt.inputs)):
        input, index = wanted
        file = input.attachments[index]
        try:
            data = await _fetched(attempt, input.route, file)
            blob = await blocking(attempt, partial(files.as_blob, replace(file, data=data)))
            await _keep(attempt, await _understood(attempt, input.run_id, blob))
        except Refused as refusal:
            reason = f"The file {file.name} could not be received. {refusal}"
            is_all = len(attempt.run_ids) == 1 and _has_only_one_file(input)
            notice = Entry("notice", f"[{reason}]", run_id=input.run_id, error=True)
            await attempt.ask(KeepFile(notice, tell="" if is_all else reason))
            if is_all:
                return Failure(reason)
    return None


async def _keep(attempt: Attempt, command: KeepFile) -> None:
    """A disk may have room for every message and none for this file, so it is not waited for without end."""
    for pause_s in STORE_BACKOFF_S:
        with suppress(Unavailable):
            return await attempt.ask_once(command)
        await trio.sleep(pause_s)
    raise Refused("There is no room to store it. Send a smaller one, or ask the operator to free disk space.")


def _has_only_one_file(input: Input) -> bool:
    return len(input.attachments) == 1 and not (input.text.strip() or input.images or input.quoted)


def rich_channel(attempt: Attempt, route: Route | None) -> RichChannel | None:
    channel = route and attempt.services.channels.get(channel_id(route.channel, route.account))
    return channel if isinstance(channel, RichChannel) else None


def size_limit(attempt: Attempt, channel: RichChannel | None) -> int:
    policy = attempt.services.rules.spec.media
    limits = [files.MAX_BYTES if attempt.row.expires_at is None else INCOGNITO_MAX_BYTES]
    if channel is None:
        return min(*limits, policy.max_bytes or files.MAX_BYTES)
    own = policy.max_bytes_by_channel.get(channel.name, policy.max_bytes)
    return min(*limits, channel.media_max_bytes, own or files.MAX_BYTES)


async def blocking(attempt: Attempt, work: Callable[[], T]) -> T:
    return work() if attempt.services.inline else await trio.to_thread.run_sync(work, abandon_on_cancel=True)


async def _fetched(attempt: Attempt, route: Route | None, file: Attachment) -> bytes:
    """Raises `Refused`, with the reason and the cure."""
    channel = rich_channel(attempt, route)
    limit, data = size_limit(attempt, channel), file.data
    if attempt.row.expires_at is not None and not media.has_memory_files():
        raise Refused("This system would put it on the disk to read it. Use an ordinary session.")
    if file.size <= limit and not data:
        if channel is None or not file.ref:
            raise Refused("Its channel does not hand it over. Send it another way.")
        data = await _fetch_with_retries(attempt, channel, file)
    if (len(data) or file.size) > limit:
        raise Refused(f"{files.too_large(limit)} Send a smaller one.")
    return data


async def _fetch_with_retries(attempt: Attempt, channel: RichChannel, file: Attachment) -> bytes:
    give_up_at, pauses_s = trio.current_time() + FETCH_WITHIN_S, iter(BACKOFF_S)
    while isinstance(result := await _fetch(channel, file), DeliveryError):
        if result.kind == "permanent":
            raise Refused(str(result))
        pause_s = max(next(pauses_s, math.inf), result.retry_after_s or 0)
        if trio.current_time() + pause_s > give_up_at:
            raise Refused(f"{str(result).rstrip('.')}. Send it again later.")
        # Or one service's outage would take the slots from every other chat.
        attempt.lease.release()
        await trio.sleep(pause_s)
        if not attempt.lease.claim((ready := trio.Event()).set):
            await ready.wait()
    return result


async def _fetch(channel: RichChannel, file: Attachment) -> bytes | DeliveryError:
    try:
        with trio.move_on_after(FETCH_WITHIN_S):
            return bytes(memoryview(await channel.fetch(file)))
    except DeliveryError as error:
        return error
    except Exception as error:  # noqa: BLE001 - a channel's bug is its download's failure
        report_failure(f"The channel {channel.name}", error)
        return DeliveryError(f"The channel failed with {type(error).__name__}.", "unknown")
    return DeliveryError(f"The download took over {FETCH_WITHIN_S} s.", "unknown")


async def _understood(attempt: Attempt, run_id: str, blob: Attachment) -> KeepFile:
    """A picture is known by its bytes, whatever its sender claims."""
    policy, images, tell = attempt.services.rules.spec.media, tuple[Image, ...](), ""
    if picture_type := media.image_type(blob.data[:64]):
        blob = replace(blob, media_type=picture_type)
    text = f"[Attached: {files.path_of(blob)} ({blob.media_type}, {files.in_words(blob.size)})]"
    if picture_type:
        try:
            images = (await blocking(attempt, partial(media.scaled, blob, policy.image_max_px)),)
        except TrioclawError as error:
            text += f"\n[You cannot see this picture. {error}]"
    elif blob.kind == "paste":
        # No character has more than four bytes.
        words = safe_text(blob.data[: 4 * PASTE_MAX_CHARS + 4].decode(errors="replace"))
        extent = "The start of its" if len(words) > PASTE_MAX_CHARS else "Its"
        text += f"\n[{extent} text follows]\n{words[:PASTE_MAX_CHARS]}"
    elif files.is_audio(blob):
        try:
            words = await _transcript(attempt, blob)
        except TrioclawError as error:
            text += f"\n[You cannot hear this recording. {error_text(error)}]"
        else:
            text += f"\n[Its transcript follows]\n{words}" if words else "\n[No speech was heard in it]"
            tell = words and policy.echo_transcript.replace("{transcript}", words)
    return KeepFile(Entry("notice", text, run_id=run_id, images=images), blob, tell)


async def _transcript(attempt: Attempt, blob: Attachment) -> str:
    if (transcribe := attempt.services.rules.spec.media.transcribe) is None:
        raise Refused("No transcription is set up.")
    try:
        with trio.move_on_after(TRANSCRIBE_WITHIN_S):
            words = checked(await transcribe(blob), str, "What MediaPolicy.transcribe returned")
            return cut_middle(safe_text(words).strip(), TRANSCRIPT_MAX_CHARS)
    except TrioclawError:
        raise
    except Exception as error:  # noqa: BLE001 - the message is still answered
        report_failure("A transcription", error)
        raise Refused(f"The transcription failed with {type(error).__name__}.") from None
    raise Refused(f"The transcription took over {TRANSCRIBE_WITHIN_S} s.")
