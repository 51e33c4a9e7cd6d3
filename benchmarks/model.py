"""A model's server that costs little: python model.py FD [CERTIFICATE]. It needs nothing but Python.

A message may begin with JSON that steers it: `chunks`, `pace_ms`, and `tool` to call once before it answers. A paced
reply ends with the monotonic time at which it was finished.
"""

import asyncio
import json
import re
import socket
import ssl
import sys
import time

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def framed(data):
    return b"%x\r\ndata: %s\n\n\r\n" % (len(data) + 8, data)


def chunk(finish=None, usage=None, **delta):
    choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": finish}
    head = {"id": "1", "object": "chat.completion.chunk", "created": 0, "model": "bench"}
    return framed(json.dumps(head | {"choices": [choice], "usage": usage}).encode())


WORD = chunk(content="word ")
USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
END = framed(b"[DONE]") + b"0\r\n\r\n"


async def answer(messages, writer):
    asked = next(message["content"] for message in reversed(messages) if message["role"] == "user")
    orders = json.loads(found[0]) if (found := re.search(r"\{.*?\}", str(asked))) else {}
    count, pace_s = orders.get("chunks", 8), orders.get("pace_ms", 0) / 1000
    if "tool" in orders and messages[-1]["role"] != "tool":
        call = {"index": 0, "function": {"name": orders["tool"], "arguments": "{}"}}
        writer.write(HEAD + chunk("tool_calls", USAGE, tool_calls=[call]) + END)
        return
    writer.write(HEAD + (b"" if pace_s else WORD * count))
    if pace_s:
        await paced(writer, count, pace_s)
    writer.write(chunk("stop", USAGE, content=f"{time.monotonic():.4f}" if pace_s else "") + END)


def paced(writer, count, pace_s):
    """Callbacks cost half of what a coroutine's sleeps do."""
    loop, done = asyncio.get_running_loop(), asyncio.Future()

    def write(left):
        if left and not writer.is_closing():
            writer.write(WORD)
            loop.call_later(pace_s, write, left - 1)
        else:
            done.set_result(None)

    write(count)
    return done


async def serve(reader, writer):
    try:
        while True:
            length = re.search(rb"(?i)content-length: *(\d+)", await reader.readuntil(b"\r\n\r\n"))
            await answer(json.loads(await reader.readexactly(int(length[1])))["messages"], writer)
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main():
    port = socket.socket(fileno=int(sys.argv[1]))
    # So asyncio sets NODELAY.
    port = socket.socket(port.family, port.type, socket.IPPROTO_TCP, port.detach())
    context = None
    if sys.argv[2:]:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(sys.argv[2])
    await (await asyncio.start_server(serve, sock=port, backlog=4096, ssl=context)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
