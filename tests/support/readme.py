"""The tests of deployments run the commands that the README gives."""

import re
from pathlib import Path


def readme_line(start):
    text = (Path(__file__).parents[2] / "README.md").read_text()
    [line] = re.findall(rf"^{re.escape(start)}[^#\n]*", text, re.M)
    return line
