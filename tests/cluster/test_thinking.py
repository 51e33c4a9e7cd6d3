"""Levels, reasoning and skills, for a client of a node that does not run the agent."""

from tests.support.model import streamed
from tests.support.served import next_event, turn


async def test_levels_reasoning_and_skills_cross_nodes_and_levels_outlive_their_owner(nodes, model):
    model.steps = [streamed("<think>", "hm</think>", "Lima.")]
    await nodes.start(2)
    owner = nodes.owner("main")
    async with next(node for node in nodes if node is not owner).connect() as client:
        await client.call("sessions.create", key="chat")
        await client.call("sessions.patch", key="chat", thinkingLevel="high", reasoningLevel="stream")
        assert await turn(client, "chat", "one") == "Lima."
        assert (await next_event(client, "agent", stream="thinking"))["data"] == {"text": "hm", "delta": "hm"}
        (folder := owner.state / "skills" / "tea").mkdir(parents=True)
        (folder / "SKILL.md").write_text("---\ndescription: Makes tea.\n---\nBoil water.\n")
        await turn(client, "chat", "/tea green")
        assert "Boil water." in str(model.requests[-1]["messages"])
        owner.kill()
        await nodes.settled()
        assert "Thinking: high. Reasoning: stream" in await turn(client, "chat", "/status")
