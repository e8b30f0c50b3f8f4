"""The system's Chromium, started so that it makes no connections of its own."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_QUIET_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        raise RuntimeError("Chromium is not on PATH: `make test` installs it, as does `apt-get install chromium`")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_QUIET_FLAGS) as browser,
    ):
        yield browser
