"""What every command shares: typed sizes, safe writes, and a light start."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
from click.shell_completion import ShellComplete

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


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["estimate", "mmanet"],
        ["estimate", "dabnet", "--classes", "19", "--set", "activation=relu"],
        ["choose-conv", "--size", "80x60"],
    ],
)
def test_light_commands_load_no_heavy_library(arguments):
    run = [sys.executable, "-X", "importtime", "-m", "mma_sim", *arguments]
    log = subprocess.run(run, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in loaded
    assert not loaded & {"torch", "numpy", "onnx", "pandas", "matplotlib", "scipy", "networkx"}


def started(*arguments, **settings):
    return subprocess.Popen([sys.executable, "-m", "mma_sim", *arguments], stderr=subprocess.PIPE, **settings)


@pytest.mark.parametrize(("fps", "form", "status"), [("1", "table", 0), ("1", "json", 0), ("9999", "csv", 1)])
def test_a_closed_pipe_is_quiet_and_leaves_the_verdict(fps, form, status):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe, started("check", "mmanet", "--fps", fps, "--format", form, stdout=pipe) as process:
        assert (process.stderr.read(), process.wait()) == (b"", status)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_no_failed_budget():
    with Path("/dev/full").open("w") as full, started("targets", stdout=full) as process:
        assert process.stderr.read() == b"Error: cannot write to standard output: No space left on device\n"
        assert process.wait() == 2


def test_ctrl_c_is_no_failed_budget(mmasim, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("mma_sim.commands.check.check", interrupt)
    assert "Interrupted" in mmasim("check", "mmanet", status=130).stderr


def test_a_name_that_the_terminal_cannot_encode_is_spelled_out(tmp_path):
    (tmp_path / "board.toml").write_text('base = "am62a"\nname = "é層"', encoding="utf-8")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    with started("targets", tmp_path / "board.toml", stdout=subprocess.PIPE, env=environment) as process:
        assert b"\xe9\\u5c64" in process.stdout.read()


@pytest.mark.parametrize("arguments", ["estimate mmanet --trace {}.json", "compare mmanet --target {}.toml"])
def test_a_name_that_is_too_long_gets_a_message(mmasim, arguments):
    assert "too long" in mmasim(*arguments.format("x" * 300).split(), status=2).stderr


def test_a_replaced_file_keeps_its_permissions_and_a_read_only_one_is_kept(tmp_path, monkeypatch):
    path = tmp_path / "result.txt"
    path.touch(0o600)
    write_text(path, "new")
    assert path.stat().st_mode & 0o777 == 0o600
    monkeypatch.setattr(os, "access", lambda asked, _: asked != path)  # root may write to anything
    with pytest.raises(mma_sim.InputError, match="read-only"):
        write_text(path, "newer")
    assert path.read_text() == "new"


def test_a_mistyped_command_gets_the_nearest(mmasim):
    assert "did you mean 'choose-conv'" in mmasim("choose_conv", status=2).stderr


@pytest.mark.parametrize(
    ("words", "typed", "offered"),
    [
        ("", "cho", [("plain", "choose-conv")]),
        ("estimate", "lm", [("plain", "lmffnet")]),
        ("estimate", "mma", [("file", "mma")]),
        ("check", "models/", [("file", "models/")]),
        ("estimate mmanet --target", "AM69", [("plain", "am69a")]),
    ],
)
def test_a_shell_completes_commands_names_and_files(tmp_path, monkeypatch, words, typed, offered):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mmanet.onnx").touch()
    items = ShellComplete(main, {}, "mmasim", "").get_completions(words.split(), typed)
    assert [(item.type, item.value) for item in items] == offered


def test_numpy_numbers_count_as_numbers():
    assert mma_sim.choose_conv("80x60", numpy.int64(32)).choice.shape.channels == 32
    assert mma_sim.Budget(fps=numpy.float32(12.5)).fps == 12.5


def test_an_estimate_can_come_back_from_another_process():
    estimate = mma_sim.estimate("lmffnet", target="am62a")
    assert pickle.loads(pickle.dumps(estimate)).to_dict() == estimate.to_dict()


def test_a_deployment_takes_a_socs_name():
    assert mma_sim.Deployment("J721S2", 16).target.name == "am68a"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("estimate lmffnet --arm-time-us pool=1e308", "must be from"),
        ("choose-conv --size 8x8 --stride 99999999999999999999", "at most 1,000,000"),
    ],
)
def test_numbers_that_would_overflow_are_refused(mmasim, arguments, message):
    assert message in mmasim(*arguments.split(), status=2).stderr


def test_options_pick_the_shipped_graph_that_has_them():
    plain = mma_sim.estimate("cgnet", options={"activation": "relu", "attention": "false", "classes": 19})
    assert (plain.model, plain.parameters) == ("cgnet", 442_028)
    assert mma_sim.estimate("cgnet", options={"head": "scores"}).parameters == 496_306
