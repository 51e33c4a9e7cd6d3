import json


def cases(path):
    """Split on line feeds only: some ids hold other line breaks."""
    found = [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]
    assert found
    return found
