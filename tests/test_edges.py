"""What every command shares: typed sizes, safe writes, and a light start."""

import subprocess
import sys

import pytest

import mma_sim
from mma_sim.cli import main
from mma_sim.files import atomic_output, write_text
from mma_sim.parsing import parse_shape, parse_size


@pytest.mark.parametrize("text", ["640x480", "640X480", "640×480", "640,480", " 640 x 480 ", "(640, 480)", (640, 480)])
def test_sizes_as_people_type_them(text):
    assert parse_size(text) == (640, 480)


@pytest.mark.parametrize("text", ["", "640x", "0x480", "1x-3x8", "1.5x2", "wide", "9" * 5000, (1, 2.5), 7])
def test_what_is_no_shape_is_refused(text):
    with pytest.raises(mma_sim.InputError):
        parse_shape(text)


def test_a_failed_write_leaves_the_old_file_and_no_scratch(tmp_path):
    path = tmp_path / "result.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_output(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [(item.name, item.read_text()) for item in tmp_path.iterdir()] == [("result.txt", "old")]


def test_an_input_is_not_written_over_even_through_a_link(tmp_path):
    (tmp_path / "input").write_text("kept")
    (tmp_path / "link").symlink_to("input")
    with pytest.raises(mma_sim.InputError, match="is an input"):
        write_text(tmp_path / "link", "lost", [tmp_path / "input"])
    assert (tmp_path / "input").read_text() == "kept"


@pytest.mark.parametrize(("model", "message"), [("mmanet.onnx", "mmanet.onnx"), ("mmanett", "did you mean 'mmanet'")])
def test_a_missing_file_is_never_a_built_in(mmasim, model, message):
    result = mmasim("estimate", model, status=2)
    assert message in result.stderr
    assert not result.stdout


@pytest.mark.parametrize("command", main.list_commands(None))
def test_every_command_has_help(mmasim, command):
    assert f"Usage: main {command}" in mmasim(command, "--help").stdout


def test_every_public_name_loads():
    assert all(getattr(mma_sim, name) is not None for name in mma_sim.__all__)


@pytest.mark.parametrize("arguments", [["--help"], ["estimate", "mmanet"], ["choose-conv", "--size", "80x60"]])
def test_light_commands_load_no_heavy_library(arguments):
    run = [sys.executable, "-X", "importtime", "-m", "mma_sim", *arguments]
    log = subprocess.run(run, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in loaded
    assert not loaded & {"torch", "numpy", "onnx", "pandas", "matplotlib", "scipy", "networkx"}
