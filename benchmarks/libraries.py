"""The same streamed conversations in each library, as its manual sets them up: libraries.py NAME URL PATH."""

import asyncio
import json
import sys
import time

SESSIONS, TURNS, TEXT, REPLY = 200, 5, "Please look at my order.", "word " * 8


async def report(turn, gather):
    async def converse(session):
        for _ in range(TURNS):
            assert await turn(f"s{session}") == REPLY

    await turn("warm")
    cpu, began = time.process_time(), time.perf_counter()
    await gather(converse)
    rate = SESSIONS * TURNS / (time.perf_counter() - began)
    cpu_ms = (time.process_time() - cpu) * 1000 / (SESSIONS * TURNS)
    print(json.dumps({"turns a second": round(rate), "CPU ms a turn": round(cpu_ms, 2)}))


def on_asyncio(converse):
    return asyncio.gather(*map(converse, range(SESSIONS)))


def trioclaw(url, path):
    import trio

    from actors import AgentSpec, Inbound, OpenAIBackend, open_host

    async def on_trio(converse):
        async with trio.open_nursery() as nursery:
            for session in range(SESSIONS):
                nursery.start_soon(converse, session)

    async def main():
        async def turn(session):
            run = await host.send(Inbound.direct("bench", session, TEXT))
            return [event async for event in run.events()][-1].outcome.text

        async with open_host(path, [AgentSpec("main", OpenAIBackend("bench", base_url=url))]) as host:
            await report(turn, on_trio)

    trio.run(main)


def openai_agents(url, path):
    import agents
    import openai

    agents.set_tracing_disabled(True)
    model = agents.OpenAIChatCompletionsModel("bench", openai.AsyncOpenAI(base_url=url, api_key="none"))
    agent, sessions = agents.Agent(name="main", model=model), {}

    async def turn(session):
        if session not in sessions:
            sessions[session] = agents.SQLiteSession(session, path)
        run = agents.Runner.run_streamed(agent, TEXT, session=sessions[session])
        async for _ in run.stream_events():
            pass
        return run.final_output

    asyncio.run(report(turn, on_asyncio))


def langgraph(url, path):
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, MessagesState, StateGraph

    model = ChatOpenAI(model="bench", base_url=url, api_key="none")

    async def ask(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    async def main():
        async def turn(session):
            config = {"configurable": {"thread_id": session}}
            stream = graph.astream({"messages": [("user", TEXT)]}, config, stream_mode="messages")
            return "".join([piece.content async for piece, _ in stream])

        async with AsyncSqliteSaver.from_conn_string(path) as saver:
            graph = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile(checkpointer=saver)
            await report(turn, on_asyncio)

    asyncio.run(main())


if __name__ == "__main__":
    {"trioclaw": trioclaw, "openai-agents": openai_agents, "LangGraph": langgraph}[sys.argv[1]](*sys.argv[2:])
