"""Runs the docs' examples, a page at a time in an empty folder, and checks their links.

`sh` and `python` blocks run. A block that starts with `# file: NAME` is saved under that name instead, and a command
that ends with `# exit 1` must exit so. `console` blocks need the reader's own data or hardware, so only their
mmasim commands' options are checked.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from mma_sim.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(command, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{command[-1]}\n{result.stdout[-1000:]}\n{result.stderr[-2000:]}"


@each_page
def test_examples_run(page, tmp_path):
    python = []
    for language, code in [*blocks(page), ("sh", "")]:
        if saved := re.match(r"# file: (\S+)", code):
            (tmp_path / saved[1]).write_text(code)
        elif language == "python":
            python.append(code)
        elif language == "sh":
            # Python blocks between two shell blocks are one program.
            if python:
                run([sys.executable, "-c", "\n".join(python)], tmp_path)
                python = []
            script = re.sub(r"\s+# exit 1$", " && exit 9 || test $? = 1", code, flags=re.MULTILINE)
            run(["bash", "-euo", "pipefail", "-c", script], tmp_path)


@each_page
def test_commands_that_cannot_run_here_use_real_options(page):
    text = "\n".join(code for language, code in blocks(page) if language == "console").replace("\\\n", " ")
    for line in re.findall(r"^\$ mmasim (.*)", text, re.MULTILINE):
        words, command = shlex.split(line, comments=True), main
        while isinstance(command, click.Group):
            command = command.get_command(None, words.pop(0))
        known = {name for parameter in command.params for name in parameter.opts + parameter.secondary_opts}
        assert {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)} <= known, line


@each_page
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
