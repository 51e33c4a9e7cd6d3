"""An agent with the gateway's `automations` and `message`, in virtual time, whose model does as it is told."""

import json

from actors import AgentSpec, Author, Authority, Inbound, Limits, Origin, Peer, Routing, tool
from gateway.config.settings import load_settings
from gateway.tools import automations, message
from tests.support.chat import Chat
from tests.support.process import write_config
from tests.support.rig import StrictBackend, call, settle

CHANNELS = {"telegram": {"botToken": "1:a"}, "slack": {"botToken": "b", "appToken": "c"}}


def order(tool, **arguments):
    """The words on which the model makes this call."""
    return f"<<{json.dumps([tool, arguments])}>>"


def obey(request):
    """It gives a tool's result as its reply, and the last line of a job's message after `due: `."""
    last = request.messages[-1]
    if last.role == "tool":
        return f"{'error' if last.error else 'done'} {last.text}"
    if "<<" in last.text:
        name, arguments = json.loads(last.text[last.text.index("<<") + 2 : last.text.rindex(">>")])
        return call(name, json.dumps(arguments))
    return f"{'due' if ' is due now' in last.text else 're'}: {last.text.splitlines()[-1]}"


def reminder(text="tea", at="10m", **more):
    return {"schedule": {"kind": "at", "at": at}, "payload": {"kind": "systemEvent", "text": text}} | more


def inbound(text, who="1", group=None, role="guest", channel="telegram", thread=None, deny=(), **more):
    """With the channel `webchat`, it is from a client, and `group` is the session's key."""
    authority = Authority(role, deny, Author(f"{channel}:{who}"))
    if channel == "webchat":
        return Inbound.to(group or "dashboard:one", text, authority=authority, **more)
    origin = Origin(channel, Peer("group", group) if group else Peer("direct", who), thread_id=thread)
    more.setdefault("id", Inbound.to("x", "x").id)
    return Inbound(text=text, origin=origin, sender=who, authority=authority, **more)


class Service(Chat):
    idempotent = True

    def __init__(self, name):
        super().__init__()
        self.name = name

    async def send(self, route, text, key):
        if key not in self.keys:
            await super().send(route, text, key)

    def heard(self):
        """All but the replies that only repeat a tool's result."""
        return [line for line in self.arrived if not line.partition(": ")[2].startswith(("done ", "error "))]


class Assistant:
    def __init__(self, rig):
        self.rig, self.backend = rig, StrictBackend(obey)
        self.telegram, self.slack = Service("telegram"), Service("slack")
        self.config, self.more_tools, self.limits = {}, [], Limits()
        self.options = {"routing": Routing(), "channels": [self.telegram, self.slack]}

    def agents(self):
        write_config(self.rig.state, {"channels": CHANNELS} | self.config)
        settings = load_settings(self.rig.state)
        tools = [
            tool for module in (automations, message) for tool in module.tools_for(settings, "main", None)
        ]
        tools += self.more_tools
        return [AgentSpec("main", self.backend, tools=tools, limits=self.limits, timezone="Europe/Berlin")]

    def open(self, **options):
        return self.rig.open(self.agents(), **self.options | options)

    def crashing(self, **options):
        return self.rig.crashing(self.agents(), **self.options | options)


async def use(host, tool, arguments, **who):
    """The call's result, or its error as text."""
    outcome = await (await host.send(inbound(order(tool, **arguments), **who))).result()
    await settle()
    word, _, result = outcome.text.partition(" ")
    return json.loads(result) if word == "done" else result


async def add(host, job, **who):
    return await use(host, "automations", {"action": "add", "job": job}, **who)


async def names(host, **who):
    listed = await use(host, "automations", {"action": "list", "includeDisabled": True}, **who)
    return sorted(job["name"] for job in listed["jobs"])


@tool(needs_approval=True)
async def pay():
    """It is async, since virtual time would leap to its timeout while a thread ran."""
    return "paid"
