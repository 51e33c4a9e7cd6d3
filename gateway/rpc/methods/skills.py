"""An agent's skills, as this node's folders have them."""

import trio

from gateway.access.scopes import READ
from gateway.protocol.shapes import Json
from gateway.rpc.methods.system import ForAgent
from gateway.rpc.registry import Call, method


@method("skills.status", READ)
async def status(call: Call, params: ForAgent) -> Json:
    from gateway.skills.status import skills_status

    agent = call.host.spec(params.agent_id or call.gateway.default_agent).id
    return await trio.to_thread.run_sync(skills_status, call.gateway.settings, agent)
