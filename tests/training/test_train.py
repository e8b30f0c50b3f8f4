import csv
import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import mma_sim
from mma_sim import InputError, load_recipe
from mma_sim.training import batches
from mma_sim.training.checkpoints import read_checkpoint, write_checkpoint
from mma_sim.training.runs import claimed_folder
from tests.training.tiny import NETWORK, Stop, assert_same_run, stop

# The tiny network, in a process that is killed while the third epoch's last.pt is half written.
DYING_NETWORK = """
import os, signal, torch

def save(content, file, save=torch.save):
    if content.get("epoch") == 3 and content["run"]:
        file.write(b"half a checkpoint")
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    save(content, file)

torch.save = save
"""

# The tiny network, leaving each process's final weights beside the file.
TELLING_NETWORK = """
import atexit, os, torch

def telling():
    module = build()
    atexit.register(lambda: torch.save(module.state_dict(), f"rank{os.environ['RANK']}.pt"))
    return module
"""


# The tiny network, with noise from Python's and NumPy's own generators.
NOISY_NETWORK = """
import random, numpy

def noisy():
    module = build()
    module[0].weight.data += random.random() + numpy.random.rand()
    module[0].register_forward_pre_hook(lambda conv, x: x[0] + conv.training * (random.random() + numpy.random.rand()))
    return module
"""


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.glob("[!.]*")}


def test_it_learns_and_writes_its_run(mmasim, tiny, trained, tmp_path):
    result = mmasim("train", *tiny.arguments, "--out", "runs/a", "--format", "json")
    report, folder = json.loads(result.stdout), tmp_path / "runs/a"
    rows = list(csv.DictReader((folder / "history.csv").read_text().splitlines()))
    assert report["val_miou"] == max(float(row["val_miou"]) for row in rows) > 80
    assert float(rows[-1]["loss"]) < float(rows[0]["loss"]) / 2
    assert read_checkpoint(folder / "best.pt").epoch == report["best_epoch"]
    assert "epoch 6/6" in result.stderr
    assert (folder / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert load_recipe(folder / "recipe.toml") == load_recipe(tiny.recipe)
    assert_same_run(folder, trained.folder)


def test_another_seed_gives_another_run(tiny, trained, tmp_path):
    other = mma_sim.train(tiny.model, tiny.data, tmp_path, recipe=tiny.recipe, seed=1)
    assert other.history[0].loss != trained.history[0].loss


def test_data_too_large_for_memory_gives_the_same_run(tiny, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "HOST_RESIDENT_BYTES", 0)
    monkeypatch.delattr(batches.Pairs, "hold_on")
    mma_sim.train(tiny.model, tiny.data, tmp_path, recipe=tiny.recipe)
    assert_same_run(tmp_path, trained.folder)


def test_a_run_killed_while_saving_resumes_to_the_same_weights(mmasim, tiny, trained, tmp_path):
    (tmp_path / "dying.py").write_text(NETWORK + DYING_NETWORK)
    arguments = ["train", "dying.py:build", *tiny.arguments[1:], "--out", "run"]
    killed = subprocess.run([sys.executable, "-m", "mma_sim", *arguments], capture_output=True, timeout=600)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert read_checkpoint(tmp_path / "run/last.pt").epoch == 2
    assert "epoch 2/6" not in mmasim("train", *tiny.arguments, "--out", "run", "--resume").stderr
    assert_same_run(tmp_path / "run", trained.folder)
    assert not list(tmp_path.glob("run/.*partial*"))


def test_an_adapted_design_resumes_and_is_rebuilt_from_its_checkpoint(tiny, tmp_path):
    def train(name, **more):
        settings = {"recipe": "lmffnet-cityscapes", "epochs": 2, "options": {"m": 1, "n": 1}}
        return mma_sim.train("LMFFNet", tiny.data, tmp_path / name, adapt_to="tda4vm", **settings, **more)

    whole = train("whole")
    with pytest.raises(Stop):
        train("stopped", on_save=stop)
    train("stopped", resume=True)
    assert_same_run(tmp_path / "stopped", whole.folder)
    module = mma_sim.load_trained(whole.checkpoint).module
    assert not any(isinstance(part, torch.nn.PReLU) for part in module.modules())
    assert mma_sim.evaluate(whole.folder, tiny.data, quantized=False).accuracy.miou == pytest.approx(
        whole.best.val_miou
    )


def test_the_seed_reaches_a_module_that_draws_in_python(tiny, tmp_path):
    def train(name, **more):
        mma_sim.train(f"{tmp_path / 'net.py'}:noisy", tiny.data, tmp_path / name, recipe=tiny.recipe, epochs=2, **more)

    (tmp_path / "net.py").write_text(NETWORK + NOISY_NETWORK)
    train("whole")
    with pytest.raises(Stop):
        train("stopped", on_save=stop)
    train("stopped", resume=True)
    assert_same_run(tmp_path / "stopped", tmp_path / "whole")


def test_an_earlier_run_is_never_overwritten(mmasim, tiny, trained, tmp_path):
    folder = shutil.copytree(trained.folder, tmp_path / "run")
    before = contents(folder)
    assert "add --resume" in mmasim("train", *tiny.arguments, "--out", folder, status=2).stderr
    for option, message in (
        ("--epochs=7", "epochs 6, not 7"),
        ("--seed=2", "seed 0, not 2"),
        ("--set=width=4", "width"),
    ):
        assert message in mmasim("train", *tiny.arguments, "--out", folder, "--resume", option, status=2).stderr
    with claimed_folder(folder, resume=True):
        assert (
            "another run is writing" in mmasim("train", *tiny.arguments, "--out", folder, "--resume", status=2).stderr
        )
    assert "Best validation mIoU" in mmasim("train", *tiny.arguments, "--out", folder, "--resume").stdout
    assert contents(folder) == before
    (folder / "last.pt").unlink()
    assert "no last.pt" in mmasim("train", *tiny.arguments, "--out", folder, "--resume", status=2).stderr
    assert "is not empty" in mmasim("train", *tiny.arguments, "--out", folder, status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--batch-size", 17], "only 16 training images"),
        (["--classes", 5], "has 3 classes, but the network has 5"),
        (["--size", "20000x20000"], "over the limit"),
        (["--adapt-size", "640x480"], "needs a target"),
    ],
)
def test_settings_that_cannot_work_are_refused(mmasim, tiny, tmp_path, arguments, message):
    assert message in mmasim("train", *tiny.arguments, "--out", "run", *arguments, status=2).stderr
    assert not (tmp_path / "run").exists()


def test_a_head_is_refused_since_training_would_ignore_it(mmasim, tiny):
    arguments = ("train", "mmanet", "--data", tiny.data, "--out", "run", "--head", "argmax")
    assert "--head has no use in training" in mmasim(*arguments, status=2).stderr


def test_a_network_with_the_wrong_classes_is_refused(mmasim, tiny, tmp_path):
    (tmp_path / "net.py").write_text(NETWORK.replace("classes=3", "classes=19"))
    result = mmasim("train", "net.py:build", *tiny.arguments[1:], "--out", "run", status=2)
    assert "the data has 3 classes, but the network's scores have the shape [1, 19, 24, 32]" in result.stderr


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def get_extra_state(self): return range(3)", "state_dict() holds Python objects"),
        (
            "def forward(self, x): return self[0](x) if self.training else self[0](x).view(1, 3, 12, 16)",
            "failed on a batch of 4 images to score",
        ),
    ],
)
def test_a_module_that_cannot_be_stored_or_scored_gets_a_message(mmasim, tiny, tmp_path, body, message):
    (tmp_path / "net.py").write_text(f"{NETWORK}class Odd(nn.Sequential):\n {body}\nodd = Odd(build())")
    assert message in mmasim("train", "net.py:odd", *tiny.arguments[1:], "--out", "run", status=2).stderr


def test_what_a_module_prints_stays_out_of_the_result(mmasim, tiny, tmp_path):
    (tmp_path / "net.py").write_text(f"{NETWORK}loud = build()\nloud.register_forward_hook(lambda *_: print('hello'))")
    for arguments in (
        ("train", "net.py:loud", *tiny.arguments[1:], "--epochs=1", "--out=run"),
        ("predict", "run", tiny.data / "val/images", "--out=drawn", "--model=net.py:loud"),
    ):
        assert json.loads(mmasim(*arguments, "--format=json").stdout)


def test_a_run_that_fails_at_once_leaves_its_folder_free(mmasim, tiny):
    arguments = ("train", "fastscnn", "--data", tiny.data, "--out", "run", "--epochs", 1, "--batch-size")
    assert "more than 1 value per channel" in mmasim(*arguments, 1, status=2).stderr
    mmasim(*arguments, 8)


def test_a_diverging_run_stops_with_a_message(tiny, tmp_path):
    with pytest.raises(InputError, match="lower the recipe's learning_rate"):
        mma_sim.train(tiny.model, tiny.data, tmp_path, recipe=load_recipe(tiny.recipe, learning_rate=1e30))


def test_torchrun_trains_one_network_in_two_processes(tiny, trained, tmp_path):
    (tmp_path / "net.py").write_text(NETWORK + TELLING_NETWORK)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    arguments = ["-m", "mma_sim", "train", "net.py:telling", *tiny.arguments[1:], "--out=run", "--format=json"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    done = subprocess.run(
        [sys.executable, *launch, *arguments], cwd=tmp_path, env=environment, capture_output=True, timeout=600
    )
    assert done.returncode == 0, done.stderr.decode()
    report, saved = json.loads(done.stdout), read_checkpoint(tmp_path / "run/last.pt").weights
    for rank in (0, 1):
        torch.testing.assert_close(torch.load(tmp_path / f"rank{rank}.pt"), saved, rtol=0, atol=0)
    assert report["history"][0]["loss"] != trained.history[0].loss  # each process saw half of every batch
    alone = mma_sim.evaluate(tmp_path / "run", tiny.data, function=tiny.model, quantized=False)
    assert report["val_miou"] == pytest.approx(alone.accuracy.miou) and alone.accuracy.miou > 80


@pytest.mark.parametrize("limit_bytes", [0, 2_000, 100_000])
def test_a_failed_write_is_a_message_and_keeps_the_old_checkpoint(trained, tmp_path, limit_bytes):
    path = Path(shutil.copy(trained.checkpoint, tmp_path))
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    larger = replace(read_checkpoint(path), weights={"weight": torch.zeros(100_000)})
    with pytest.raises(InputError, match=r"cannot write .*best.pt: File too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, limits[1]))
        try:
            write_checkpoint(path, larger)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
