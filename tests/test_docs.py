"""Runs the docs' examples, a page at a time in an empty folder, and checks their outputs and links.

`sh` and `python` blocks run. A block that starts with `# file: NAME` is saved under that name instead, and a command
that ends with `# exit 1` must exit so. `console` blocks need the reader's own data or hardware, so only their
mmasim commands' options are checked.

A `text` block right after a block that runs is its standard output, with a line of `...` for any omitted lines.
With UPDATE_DOCS=1, one that differs is rewritten from the real output, and an empty one is filled in.
"""

import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import Path

import click
import pytest

import mma_sim
from mma_sim.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))

FENCED_BLOCK = re.compile(
    r"^```(?P<language>\w+)\n(?P<code>.*?)^```\n(?:\n*```text\n(?P<shown>.*?)^```)?", re.DOTALL | re.MULTILINE
)
OMITTED = "..."
END_OF_BLOCK = "-- end of block --"


@dataclass(frozen=True)
class CodeBlock:
    language: str
    code: str
    shown_output: str | None
    shown_span: tuple[int, int]

    @property
    def file_name(self):
        saved = re.match(r"# file: (\S+)", self.code)
        return saved and saved[1]


def code_blocks(text):
    return [
        CodeBlock(found["language"], found["code"], found["shown"], found.span("shown"))
        for found in FENCED_BLOCK.finditer(text)
    ]


def run(command, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{command[-1]}\n{result.stdout[-1000:]}\n{result.stderr[-2000:]}"
    return result.stdout


def run_examples(blocks, folder):
    """Yields each block that runs, with what it printed. Python blocks between two shell blocks are one program."""
    examples = [block for block in blocks if block.file_name or block.language in ("sh", "python")]
    for is_shell, group in groupby(examples, lambda block: block.language == "sh" and not block.file_name):
        program = []
        for block in group:
            if block.file_name:
                (folder / block.file_name).write_text(block.code)
            elif is_shell:
                script = re.sub(r"\s+# exit 1$", " && exit 9 || test $? = 1", block.code, flags=re.MULTILINE)
                yield block, run(["bash", "-euo", "pipefail", "-c", script], folder)
            else:
                program.append(block)
        if program:
            source = f"\nprint({END_OF_BLOCK!r})\n".join(block.code for block in program)
            outputs = run([sys.executable, "-c", source], folder).split(f"{END_OF_BLOCK}\n")
            yield from zip(program, outputs, strict=True)


def lines_of(text):
    return [line.rstrip() for line in text.splitlines()]


def is_neighbourhood(shown, printed):
    pattern = "".join(r"(?:.*\n)*" if line == OMITTED else re.escape(line) + "\n" for line in lines_of(shown))
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in lines_of(printed))) is not None


def refreshed_excerpt(shown, printed):
    """The real output, cut like `shown`: each passage runs between the lines most like its old first and last."""
    old, new = lines_of(shown), lines_of(printed)
    if OMITTED not in old:
        return "".join(f"{line}\n" for line in new)

    def most_like(line, start):
        return max(range(start, len(new)), key=lambda index: SequenceMatcher(None, line, new[index]).ratio())

    kept, last = set(), 0
    for is_gap, group in groupby(old, lambda line: line == OMITTED):
        if not is_gap:
            passage = list(group)
            first = most_like(passage[0], last)
            last = most_like(passage[-1], first)
            kept.update(range(first, last + 1))
    excerpt = []
    for is_kept, indices in groupby(range(len(new)), lambda index: index in kept):
        excerpt += [new[index] for index in indices] if is_kept else [OMITTED]
    return "".join(f"{line}\n" for line in excerpt)


@each_page
def test_examples_run_and_print_what_is_shown(page, tmp_path):
    text = page.read_text()
    stale = [
        (block, refreshed_excerpt(block.shown_output, printed))
        for block, printed in run_examples(code_blocks(text), tmp_path)
        if block.shown_output is not None and not is_neighbourhood(block.shown_output, printed)
    ]
    for block, excerpt in reversed(stale):
        if not os.environ.get("UPDATE_DOCS"):
            pytest.fail(f"{block.code}\nnow prints this (UPDATE_DOCS=1 writes it into the page):\n\n{excerpt}")
        start, end = block.shown_span
        text = text[:start] + excerpt + text[end:]
        page.write_text(text)


@pytest.mark.parametrize(
    ("shown", "refreshed"),
    [
        ("", "title\nlatency 2 ms\nweights 5 kB\nnote\n"),
        ("title\nlatency 2 ms\n", "title\nlatency 2 ms\nweights 5 kB\nnote\n"),
        ("...\nlatency 3 ms\n...\n", "...\nlatency 2 ms\n...\n"),
        ("title\n...\nweights 5 kB\n", "title\n...\nweights 5 kB\n...\n"),
    ],
)
def test_a_stale_output_is_noticed_and_refreshed(shown, refreshed):
    printed = "title\nlatency 2 ms\nweights 5 kB\nnote\n"
    assert not is_neighbourhood(shown, printed)
    assert refreshed_excerpt(shown, printed) == refreshed
    assert is_neighbourhood(refreshed, printed)


@each_page
def test_commands_that_cannot_run_here_use_real_options(page):
    text = "\n".join(block.code for block in code_blocks(page.read_text()) if block.language == "console")
    for line in re.findall(r"^\$ mmasim (.*)", text.replace("\\\n", " "), re.MULTILINE):
        words, command = shlex.split(line, comments=True), main
        while isinstance(command, click.Group):
            command = command.get_command(None, words.pop(0))
        known = {name for parameter in command.params for name in parameter.opts + parameter.secondary_opts}
        assert {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)} <= known, line


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        destination = page.parent / path if path else page
        assert destination.exists(), path
        assert not anchor or anchor in anchors(destination), f"{path}#{anchor}"


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES) < 15_000


def test_the_readme_links_to_every_page():
    readme, *pages = PAGES
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme.read_text()] == []


def test_the_api_page_has_every_public_name():
    documented = re.findall(r"`(\w+)[`(]", (ROOT / "docs" / "api.md").read_text())
    assert sorted(set(mma_sim.__all__) - set(documented)) == []
