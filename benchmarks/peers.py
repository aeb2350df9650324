"""Peers whose requirements clash with ours, each in a virtual environment of its own."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

HOME = Path(__file__).parent / ".peers"


def environment(name: str, *installs: Sequence[str]) -> Path:
    """The Python of peer `name`, made on first use by one `pip install` for each argument list."""
    python = HOME / name / "bin" / "python"
    finished = HOME / name / "installed"
    if not finished.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", HOME / name], check=True)
        for arguments in installs:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments], check=True)
        finished.touch()
    return python


def run(python: Path, script: Path, *arguments: object):
    """Run a script under a peer's Python, and return the JSON on its last line of output."""
    command = [python, script, *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])
