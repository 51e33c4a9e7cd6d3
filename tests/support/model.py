"""A model's HTTP server on loopback, in threads."""

import json
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def event(data):
    return f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()


def delta(finish=None, **fields):
    return event({"choices": [{"delta": fields, "finish_reason": finish}]})


def streamed(*pieces):
    usage = {"choices": [], "usage": {"prompt_tokens": 11, "completion_tokens": 3}}
    return [*(delta(content=piece) for piece in pieces), delta("stop"), event(usage), event("[DONE]")]


def echo(body):
    return streamed("re: ", body["messages"][-1]["content"])


class ModelServer(ThreadingHTTPServer):
    """Each step is the chunks of a stream, a (status, headers, JSON) tuple, or a function that gives one."""

    request_queue_size = 256

    def __init__(self, ssl_context=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if ssl_context:
            self.socket = ssl_context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(ssl_context)}://127.0.0.1:{self.server_port}/v1"
        self.steps, self.requests, self.heads = [echo], [], []
        self.released, self.closed_one = threading.Event(), threading.Event()
        self.keeps_alive = True
        self.answers_every_method = False
        self.pages = {}

    def answer(self, path, headers, data):
        self.requests.append(body := json.loads(data))
        step = self.steps.pop(0) if len(self.steps) > 1 else self.steps[0]
        return step(body) if callable(step) else step

    def held(self, body):
        """Begins the reply, and ends it once released."""
        first, *rest = echo(body)
        yield first
        self.released.wait()
        yield from rest

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def close_request(self, request):
        super().close_request(request)
        self.closed_one.set()

    def handle_error(self, request, client_address):
        pass


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if self.server.answers_every_method:
            self.do_POST()
        else:
            self._answer((200, {}, self.server.pages.get(self.path, {"data": [{"id": "first-listed"}]})))

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.headers[":method"] = self.command
        self.server.heads.append((self.path, self.headers, self.client_address))
        with suppress(OSError):
            self._answer(self.server.answer(self.path, self.headers, data))

    do_PUT = do_PATCH = do_DELETE = do_POST

    def _answer(self, answer):
        status, headers, chunks = 200, {"content-type": "text/event-stream"}, answer
        if isinstance(answer, tuple):
            status, body = answer[0], answer[2]
            chunks = [body if isinstance(body, bytes) else json.dumps(body).encode()]
            headers = {"content-type": "application/json", **answer[1]}
        self.send_response(status)
        for name, value in (headers | {"transfer-encoding": "chunked"}).items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")
        self.close_connection = not self.server.keeps_alive

    def log_message(self, *_):
        pass


def read_the_file(body):
    path = re.search(r"/attachments/\w+/a\.txt", str(body["messages"]))[0]
    call = {
        "index": 0,
        "id": "c",
        "function": {"name": "read", "arguments": f'{{"path": "{path}", "limit": 1}}'},
    }
    return [delta("tool_calls", tool_calls=[call]), event("[DONE]")]
