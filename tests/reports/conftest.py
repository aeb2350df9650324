import json
import shutil

import pytest
from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

from planogram.cli import app


@pytest.fixture(scope="session")
def command():
    """Runs `planogram ... --json` in this process, and gives the object that it printed."""

    def run(*words):
        done = CliRunner().invoke(app, [*map(str, words), "--json"], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    return run


# By module: Playwright holds an event loop open, which later tests must not find running.
@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed (apt-get install chromium)")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
