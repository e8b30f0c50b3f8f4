"""What holds for every file that a command writes."""

import json
import resource
import shutil
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path
from xml.etree import ElementTree

import pytest

from mma_sim.reports.figures import new_figure, save_figure
from tests.small_models import chain

TESTS = Path(__file__).parent
STORED = {
    "a checkpoint": "training/stored/checkpoint-v1.pt",
    "a recipe": "training/stored/recipe-v1.toml",
    "a budget": "analysis/stored/budget_version_1.toml",
    "a target file": "targets/stored/version_1.toml",
    "a plan": "transforms/stored/plan_version_2.json",
    "an ONNX model": "onnx_cases/conv1d.onnx",
}
# Each command, and the kind of stored file that it writes.
WRITERS = {
    "estimate net.onnx --trace kept.json": None,
    "report net.onnx -o kept.html": None,
    "compare net.onnx -o kept.csv": None,
    "advise net.onnx -o kept.json": "a plan",
    "optimize net.onnx -o kept.onnx": "an ONNX model",
    "calibrate times.csv -o kept.toml": "a target file",
}
ODD_NAME = "a\x1b[2J\x01\udcff$^$<&"  # with a byte that is not UTF-8, and what matplotlib would take for a formula


@pytest.fixture
def inputs(tmp_path):
    chain(tmp_path / "net.onnx")
    (tmp_path / "times.csv").write_text("model,call_time_ms\nmmanet,11\n")


@contextmanager
def file_size_limit(size_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(("command", "own_kind"), WRITERS.items())
def test_a_stored_file_is_replaced_only_by_its_own_kind(mmasim, inputs, tmp_path, command, own_kind):
    output = tmp_path / command.split()[-1]
    for kind, stored in STORED.items():
        before = Path(shutil.copyfile(TESTS / stored, output)).read_bytes()
        result = mmasim(*command.split(), status=0 if kind == own_kind else 2)
        assert (output.read_bytes() == before) == (f"it is {kind}" in result.stderr) == (kind != own_kind)
    output.unlink()
    mmasim(*command.split())
    mmasim(*command.split())


def test_other_files_that_cost_work_are_kept(mmasim, inputs, tmp_path):
    with closing(sqlite3.connect(tmp_path / "study.db")) as study:
        study.executescript((TESTS / "training/stored/study-v1.sql").read_text())
    (tmp_path / "budget.toml").write_text("# Ours\r\n\r\n[[workload]]\r\nFPS = 30\r\n", encoding="utf-16")
    (tmp_path / "history.csv").write_text("epoch,loss,learning_rate\n1,0.5,0.01\n")
    (tmp_path / "net.py").write_text('"Ours."\n\nfrom torch import nn\n')
    kinds = {"study.db": "a study", "budget.toml": "a budget", "history.csv": "a run's history", "net.py": "Python"}
    for name, kind in kinds.items():
        assert f"it is {kind}" in mmasim("estimate", "net.onnx", "--trace", name, status=2).stderr


@pytest.mark.parametrize(
    "command", [*WRITERS, *(f"compare net.onnx -o kept.{suffix}" for suffix in ("pdf", "svg", "png"))]
)
def test_a_write_that_fails_is_one_message_and_loses_nothing(mmasim, inputs, tmp_path, command):
    mmasim(*command.split())
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with file_size_limit((tmp_path / command.split()[-1]).stat().st_size // 4):
        message = mmasim(*command.split(), status=2).stderr.splitlines()[-1]
    assert message == f"Error: cannot write {command.split()[-1]}: File too large"
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_folder_that_cannot_be_written_is_named_as_the_user_gave_it(mmasim, inputs, tmp_path):
    with file_size_limit(10):
        assert "cannot write out/plan.json: File too large" in mmasim("adapt", "net.onnx", "-o", "out", status=2).stderr
    assert not (tmp_path / "out").exists()


def test_any_text_of_a_plot_may_hold_control_characters(tmp_path):
    figure, (bars, line) = new_figure(1, 2, title=ODD_NAME)
    bars.barh([ODD_NAME, "b"], [1, 2], label=ODD_NAME)
    line.set_xticks([0], [ODD_NAME])
    line.annotate(ODD_NAME, (0, 0))
    figure.legend()
    save_figure(figure, tmp_path / "plot.svg")
    texts = list(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert texts.count("a\\x1b[2J\\x01\\udcff$^$<&") == 5


def test_control_characters_in_names_break_no_output(mmasim, tmp_path):
    model = f"{ODD_NAME}.onnx"
    Path(chain(tmp_path / "net.onnx", names=["b\x1b[2J\x08", "c\x00\ufffe"])).rename(model)
    mmasim("compare", model, "-o", "plot.svg", "-o", "rows.csv")
    mmasim("report", model, "-o", "page.html")
    mmasim("estimate", model, "--trace", "trace.json")
    assert any("a\\x1b[2J" in text for text in ElementTree.parse("plot.svg").getroot().itertext())
    assert "b\\x1b[2J\\x08" in [event["name"] for event in json.loads(Path("trace.json").read_text())["traceEvents"]]
    for name in ("rows.csv", "page.html"):
        assert not set(Path(name).read_text()) & set("\x00\x01\x08\x1b")
