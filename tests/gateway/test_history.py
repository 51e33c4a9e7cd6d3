"""Paging `chat.history` by seq, and its side notes."""

from tests.support.served import serve, turn


async def test_a_page_ends_before_a_seq_and_has_side_notes_only_on_request(state):
    async with serve(state) as served, served.connect() as client:
        for text in ("one", "/stop", "two"):
            await turn(client, "chat", text)
        assert "sideNotes" not in await client.call("chat.history", sessionKey="chat")
        page = await client.call("chat.history", sessionKey="chat", beforeSeq=4, limit=2, sideNotes=True)
        assert [message["__openclaw"]["seq"] for message in page["messages"]] == [2, 3]
        assert page["nextOffset"] == 3 and "deltaCursor" not in page
        [note] = page["sideNotes"]
        assert note == {
            "kind": "command",
            "runId": "chat /stop",
            "afterSeq": 2,
            "timestamp": note["timestamp"],
            "outcome": "answered",
            "result": "Nothing is running.",
            "message": {"role": "user", "content": "/stop"},
        }
