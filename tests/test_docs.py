"""Every command and Python block of the README and the tutorial runs, in order, in an empty folder.

- An `sh` block runs as it stands, and a `python` block as a script of its own.
- A `text` or `json` block is output. Any other kind of block is an error.
- Lines that clone, install or call `make` are what CI itself did to get here, so they are not run
  again. Each `make` target must exist.
- `planogram serve` goes on in the background, as in a second terminal, on a free port.
- `simulate`, `demo` and `train rerank` are given small sizes, after their own options.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from benchmarks.serving_harness import free_port, running

ROOT = Path(__file__).parents[1]
SETUP = re.compile(
    r"(git clone|cd planogram|make|python3? -m venv|source \.venv\S*|pip install)( |$)"
)
PRELUDE = """
set -euo pipefail
curl() { command curl --silent --show-error --fail-with-body "$@"; }
planogram() {
  case "$1 ${2-}" in
    "demo "*) command planogram "$@" --sessions 100 ;;
    "simulate "*) command planogram "$@" --sessions 400 ;;
    "train rerank") command planogram "$@" --set epochs=1 ;;
    "serve "*)
      command planogram "$@" --port "$PORT" --workers 1 &
      until curl "http://127.0.0.1:$PORT/healthz" 2>/dev/null; do kill -0 $!; sleep 0.5; done ;;
    *) command planogram "$@" ;;
  esac
}
"""


def script_of(markdown, port):
    steps = [PRELUDE]
    for block in MarkdownIt().parse(markdown):
        if block.type not in ("fence", "code_block") or block.info in ("text", "json"):
            continue
        assert block.info in ("sh", "python"), f"Say what kind of block this is:\n{block.content}"
        code = re.sub(r"(127\.0\.0\.1|localhost):8000\b", f"127.0.0.1:{port}", block.content)
        if block.info == "python":
            code = f"python - <<'END_OF_BLOCK'\n{code}END_OF_BLOCK"
        else:
            code = "\n".join(filter(needs_running, code.splitlines()))
        hosts = set(re.findall(r"https?://([^/\s]+)", code))
        assert hosts <= {f"127.0.0.1:{port}"}, "Examples may call only the server on port 8000."
        steps.append(code)
    return "\n".join(steps)


def needs_running(line):
    if line.startswith("make "):
        targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
        assert set(line.partition("#")[0].split()[1:]) <= set(targets), line
    return not SETUP.match(line)


def run(markdown, folder):
    """The exit status, and all that was printed."""
    port, printed = free_port(), folder / "printed.txt"
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {
        "cwd": folder,
        "env": os.environ | {"PATH": path, "PORT": str(port), "no_proxy": "*"},
    }
    with (
        printed.open("w") as output,
        running(
            ["bash", "-c", script_of(markdown, port)], stdout=output, stderr=output, **options
        ) as shell,
    ):
        return shell.wait(timeout=1800), printed.read_text()


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_a_walk_through_runs_and_makes_the_reports_it_names(page, tmp_path):
    markdown = (ROOT / page).read_text()
    status, printed = run(markdown, tmp_path)
    assert status == 0, printed
    assert "Traceback" not in printed
    for report in re.findall(r"--report ([a-z-]+\.html)", script_of(markdown, port=0)):
        assert "<svg" in (tmp_path / report).read_text()


@pytest.mark.parametrize(
    "markdown",
    [
        "```sh\nplanogram no-such-command\necho done\n```",
        "```python\nraise SystemExit(1)\n```\n```sh\necho done\n```",
    ],
)
def test_a_broken_block_fails_its_page(markdown, tmp_path):
    status, printed = run(markdown, tmp_path)
    assert status != 0
    assert "done" not in printed
