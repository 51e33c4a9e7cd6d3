"""Our own parsers, fed seeded junk: each gives a result or a refusal, whatever the cuts, and never anything else."""

import random
import unicodedata
from contextlib import suppress

import h11
import pytest
import trio

from actors import COMMANDS, Refused, Routing, key_facts
from actors.backends.framing import ChunkedBody, PeerError
from actors.backends.sse import EventParser
from actors.core.turn.shown import shown, shown_so_far
from tests.support.rig import ask, recalled_in


def junk(chance, pieces, most=12):
    return pieces[0][:0].join(chance.choices(pieces, k=chance.randint(0, most)))


def events_in(chunks):
    parser = EventParser((found := []).append)
    for chunk in chunks:
        parser.feed(chunk)
    return found


def test_server_sent_events_do_not_depend_on_line_ends_comments_or_chunks():
    chance = random.Random(1)
    for _ in range(500):
        sent = [
            [junk(chance, [b"a", b"{}", b":", b"data:", b"\xc3\xa9"]) for _ in range(chance.randint(1, 3))]
            for _ in range(4)
        ]
        end = chance.choice([b"\n", b"\r\n", b"\r"])
        stream = chance.choice([b"", b"\xef\xbb\xbf"])
        for lines in sent:
            stream += b"".join(chance.choice([b"data:", b"data: "]) + line + end for line in lines)
            stream += junk(chance, [b": ping" + end, b"id: 1" + end, b"event: x" + end], 2) + end
        cuts = sorted(chance.choices(range(len(stream)), k=chance.choice([0, 5, 200])))
        chunks = [stream[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]
        assert events_in(chunks) == [b"\n".join(lines) for lines in sent]


CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"


def body_by_h11(wire):
    parser = h11.Connection(h11.CLIENT)
    parser.send(h11.Request(method="GET", target="/", headers=[("host", "x")]))
    parser.receive_data(CHUNKED + wire)
    found = b""
    with suppress(h11.RemoteProtocolError):
        while (event := parser.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.EndOfMessage):
                return found
            found += event.data if isinstance(event, h11.Data) else b""
    return None


def test_a_chunked_body_is_read_as_h11_reads_it_however_it_is_cut_or_damaged():
    chance, sound = random.Random(3), 0
    for _ in range(3000):
        wire = b""
        for _ in range(chance.randint(0, 4)):
            chunk = b"x" + junk(chance, [b"data", b"\r\n", b"0\r\n\r\n", b"\r", b"5"])
            size = chance.choice([b"%x", b"%X", b"0%x", b"%x;a=b", b"%x "]) % len(chunk)
            wire += size + b"\r\n" + chunk + b"\r\n"
        if wire and chance.random() < 0.3:
            at = chance.randrange(len(wire))
            wire = wire[:at] + chance.choice([b"", b"z", b"-"]) + wire[at + 1 :]
        wire += b"0\r\n" + chance.choice([b"", b"a: b\r\n"]) + b"\r\n"
        cuts = sorted(chance.choices(range(len(wire)), k=chance.choice([0, 3, 200])))
        body, found = ChunkedBody(), None
        with suppress(PeerError):
            found = b"".join(
                body.feed(wire[start:stop]) for start, stop in zip([0, *cuts], [*cuts, None], strict=True)
            )
        if (expected := body_by_h11(wire)) is not None:
            sound += 1
            assert (found, body.done) == (expected, True), wire
    assert 2000 < sound < 3000


@pytest.mark.parametrize("wire", [b"z\r\n", b"-1\r\n", b"0x1\r\n", b"1\r\nab\r\n", b"1" * 20_000])
def test_a_malformed_chunk_is_refused(wire):
    with pytest.raises(PeerError):
        ChunkedBody().feed(wire)


def test_what_is_shown_while_a_reply_arrives_is_never_taken_back():
    chance = random.Random(2)
    pieces = [
        "<think>HM</think>",
        "<final>",
        "<|im_end|>",
        "[[reply_to_current]]",
        " NO_REPLY ",
        "word",
        "`<think>`",
    ]
    pieces += [" ", "\n", "\n\n", "1 < 2", "[x]", "**bold** ", "\n```\n<final>\n```\n"]
    for _ in range(1500):
        output = " ".join(chance.choices(pieces, k=8))
        final = shown(output).text
        assert "HM" not in final and "NO_REPLY" not in final and final.count("word") == output.count("word")
        for end in chance.sample(range(len(output)), 6):
            assert final.startswith(shown_so_far(output[:end]).rstrip()), output[:end]


def test_a_key_resolves_to_itself_or_is_refused():
    chance, routing = random.Random(3), Routing(default_agent="main")
    pieces = [
        "agent",
        ":",
        ":",
        "main",
        "direct",
        "group",
        "thread",
        "cron",
        "global",
        "A",
        "İ",
        " ",
        "\n",
        "\0",
        "\ud800",
    ]
    for _ in range(5000):
        with suppress(Refused):
            address = routing.resolve(junk(chance, pieces))
            assert key_facts(address.key).kind and address.key.encode()
            assert routing.resolve(address.key, address.agent) == address


async def test_any_chat_command_is_answered(autojump_clock, rig):
    chance = random.Random(4)
    pieces = [
        " ",
        ":",
        "=",
        "@bot",
        "cap",
        "debounce",
        "drop",
        "old",
        "steer",
        "0",
        "9" * 5000,
        "1.5",
        "m",
        "-",
        "²",
        "\n",
    ]
    async with rig.open() as host:
        for _ in range(400):
            text = f"/{chance.choice([*COMMANDS, 'queue', 'queue'])}{junk(chance, pieces, 6)}"
            assert (await ask(host, text)).status == "answered"


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u05b0\u0591", "\u0f73\u0f71", "\uff9e\u0334"])
async def test_no_long_run_of_marks_is_ever_normalised(autojump_clock, rig, monkeypatch, marks):
    """Sorting such a run takes quadratic time, in one call that nothing can interrupt."""
    longest, normalize = [], unicodedata.normalize

    def measuring(form, text):
        run = most = 0
        for character in text:
            run = run + 1 if unicodedata.combining(normalize("NFKD", character)[0]) else 0
            most = max(most, run)
        longest.append(most)
        return normalize(form, text)

    monkeypatch.setattr(unicodedata, "normalize", measuring)
    rig.spec = {"recall": True}
    async with rig.open() as host:
        await ask(host, "zebra invoice a" + marks[0] * 2000 + marks[1] * 2000, "one")
        await ask(host, "the zebra invoice?", "two")
        await trio.sleep(1)
        assert "zebra invoice" in recalled_in(rig.backend.requests[-1]) and await host.search("zebra invoice")
    assert 0 < max(longest) <= 100
