"""The code of docs/embedding.md, as one program: python -m tests.support.tutorial"""

import re
from pathlib import Path


def tutorial_program():
    page = (Path(__file__).parents[2] / "docs" / "embedding.md").read_text()
    return "\n\n".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL))


if __name__ == "__main__":
    print(tutorial_program())
