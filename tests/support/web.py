"""Web sites on loopback, a stand-in resolver, and the web tools as a config gives them."""

import json
import re
import socket
from collections import namedtuple
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address
from urllib.parse import parse_qsl, urlsplit

import h11
import trio

from gateway.config.agents import agent_specs
from gateway.config.settings import load_settings
from gateway.tools.toolbox import with_tools
from tests.support.process import write_config

Asked = namedtuple("Asked", "path query headers")
_MARKED = re.compile(
    r'<<<EXTERNAL_UNTRUSTED_CONTENT id="(\w+)">>>\n(.*)\n<<<END_EXTERNAL_UNTRUSTED_CONTENT id="\1">>>', re.S
)


def inside(result):
    return _MARKED.search(result)[2]


def outside(result):
    return _MARKED.sub("", result)


def answer(body=b"", kind="text/plain", status=200, **headers):
    if isinstance(body, dict):
        body, kind = json.dumps(body), "application/json"
    body = body.encode() if isinstance(body, str) else body
    fields = {"content-type": kind, "content-length": len(body), "connection": "close"} | headers
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in fields.items() if value)
    return f"HTTP/1.1 {status} X\r\n{lines}\r\n".encode() + body


def redirect(to, **headers):
    return answer(status=302, location=to, **headers)


class Site:
    """A page is the bytes to send, or an async function of the request and the stream that may return them."""

    def __init__(self):
        self.pages, self.asked, self.connections = {}, [], 0

    async def start(self, nursery, tls=None):
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.port, self._tls = listeners[0].socket.getsockname()[1], tls
        await nursery.start(trio.serve_listeners, self._serve, listeners)
        return self

    def url(self, path="/", host="site.test"):
        return f"http{'s' * bool(self._tls)}://{host}:{self.port}{path}"

    async def _serve(self, stream):
        self.connections += 1
        if self._tls:
            stream = trio.SSLStream(stream, self._tls, server_side=True, https_compatible=True)
        parser = h11.Connection(h11.SERVER)
        with suppress(trio.BrokenResourceError):
            while (request := parser.next_event()) is h11.NEED_DATA:
                parser.receive_data(await stream.receive_some())
            if isinstance(request, h11.Request):
                target = urlsplit(request.target.decode())
                headers = {name.decode(): value.decode() for name, value in request.headers}
                self.asked.append(asked := Asked(target.path, dict(parse_qsl(target.query)), headers))
                page = self.pages.get(target.path, answer("Nothing here", status=404))
                await stream.send_all(page if isinstance(page, bytes) else await page(asked, stream) or b"")


class Network(trio.abc.HostnameResolver):
    """Names lead to 127.0.0.1, unless `answers` has others. A connection to anything but loopback fails the test."""

    def __init__(self, monkeypatch):
        self.answers, self.lookups, self.strays = {}, [], []
        kind = trio._socket._SocketType
        connect = kind.connect

        async def only_loopback(sock, address):
            if not ip_address(address[0]).is_loopback:
                self.strays.append(address)
                raise AssertionError(f"An attempt to connect to {address}")
            await connect(sock, address)

        monkeypatch.setattr(kind, "connect", only_loopback)
        trio.socket.set_custom_hostname_resolver(self)

    async def getaddrinfo(self, host, port, family=0, type=0, proto=0, flags=0):
        self.lookups.append(name := host.decode())
        if not (addresses := self.answers.get(name, ["127.0.0.1"])):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (one, port or 0)) for one in addresses]

    async def getnameinfo(self, sockaddr, flags):
        raise NotImplementedError


@asynccontextmanager
async def web_tool(state, name, web=None, environ=None, **config):
    """The tool, as a function of its arguments."""
    write_config(state, {"tools": {"enable": [name], "web": web or {}}} | config)
    settings = load_settings(state, environ or {})
    async with with_tools(settings, agent_specs(settings)) as (spec,):
        (tool,) = [one for one in spec.fixed_tools if one.schema.name == name]

        async def use(**arguments):
            return await tool.run(arguments, None)

        use.schema = tool.schema
        yield use
