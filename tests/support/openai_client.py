"""Conversations with the gateway through the official OpenAI client, which validates each response strictly."""

import openai

from tests.support.process import TOKEN

ENDPOINTS = {"endpoints": {"chatCompletions": {"enabled": True}, "responses": {"enabled": True}}}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"name": "weather", "description": "The weather.", "parameters": CITY}


def client_for(port, key=TOKEN):
    url = f"http://127.0.0.1:{port}/v1"
    http = openai.DefaultAsyncHttpxClient(verify=False)  # Loading certificates takes longer than a test.
    return openai.AsyncOpenAI(
        base_url=url, api_key=key, max_retries=0, http_client=http, _strict_response_validation=True
    )


class Chat:
    """A conversation as a client keeps it. `ask` can be repeated, and `keep` adds its answer to the history."""

    def __init__(self, client, stream=False, functions=(WEATHER,), **options):
        self.client, self.stream, self.history = client, stream, []
        self.options = {"model": "openclaw", "tools": list(map(self.declared, functions)), **options}

    def declared(self, function):
        return {"type": "function", "function": function}

    def say(self, text):
        self.history.append({"role": "user", "content": text})
        return self

    def give(self, calls, *texts):
        self.history += [self.result(one[0], text) for one, text in zip(calls, texts, strict=False)]
        return self

    def result(self, call_id, text):
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    def keep(self):
        self.history.append(self.last.choices[0].message)
        return self

    async def ask(self, **more):
        api, options = self.client.chat.completions, {"messages": self.history} | self.options | more
        if self.stream:
            async with api.stream(**options, stream_options={"include_usage": True}) as stream:
                self.last = await stream.get_final_completion()
        else:
            self.last = await api.create(**options)
        (choice,) = self.last.choices
        calls = [
            (one.id, one.function.name, one.function.arguments) for one in choice.message.tool_calls or ()
        ]
        assert choice.finish_reason == ("tool_calls" if calls else "stop") and self.last.usage.total_tokens
        return choice.message.content or "", calls


class Items(Chat):
    def declared(self, function):
        return {"type": "function", **function}

    def result(self, call_id, text):
        return {"type": "function_call_output", "call_id": call_id, "output": text}

    def keep(self):
        self.history += self.last.output
        return self

    async def ask(self, **more):
        api, options = self.client.responses, {"input": self.history} | self.options | more
        if self.stream:
            async with api.stream(**options) as stream:
                self.last = await stream.get_final_response()
        else:
            self.last = await api.create(**options)
        assert self.last.status == "completed" and self.last.usage.total_tokens
        calls = [(one.call_id, one.name, one.arguments) for one in self.last.output if one.type != "message"]
        return self.last.output_text, calls


class Linked(Items):
    def keep(self):
        self.history, self.options["previous_response_id"] = [], self.last.id
        return self
