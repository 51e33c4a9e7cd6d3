"""A program that prints the JSON lines of `claude -p --output-format stream-json`."""

import json
import subprocess
import sys


def line(**fields):
    print(json.dumps(fields), flush=True)


prompt = sys.stdin.read()
print("A banner that is not JSON")
line(type="system", subtype="init", session_id="own-1")
if prompt == "fail":
    sys.exit("out of credit")
if prompt.startswith("linger "):
    with open(prompt.removeprefix("linger "), "w") as pipe:
        subprocess.run(["sh", "-c", "printf up; exec sleep 120"], stdout=pipe)
text = f"{(sys.argv[1:] or ['new'])[0]}: {prompt}"
line(type="assistant", message={"content": [{"type": "tool_use", "id": "t", "name": "ls", "input": {}}]})
line(type="user", message={"content": [{"type": "tool_result", "tool_use_id": "t", "content": "listed"}]})
line(type="assistant", message={"content": [{"type": "text", "text": text}]})
line(type="result", result=text, usage={"input_tokens": 1, "output_tokens": 1})
