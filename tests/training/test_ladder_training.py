"""One command trains a teacher on a timm backbone, and then its student."""

import pytest
import timm
import torch

import mma_sim
from mma_sim import InputError, load_recipe
from mma_sim.training.checkpoints import read_checkpoint
from tests.training.tiny import Stop, assert_same_run, stop

BACKBONE = "test_resnet"
STUDENT = {"widths": [8] * 5, "blocks": [0, 0, 1, 0, 0], "decoder_width": 8}


@pytest.fixture
def downloads(monkeypatch):
    """The names of the weights that timm was asked to fetch. They are marked by a count of 1000 batches."""
    asked, create = [], timm.create_model

    def create_offline(name, pretrained=False, **keywords):
        module = create(name, **keywords)
        if pretrained:
            asked.append(name)
            module.bn1.num_batches_tracked.fill_(1000)
        return module

    monkeypatch.setattr(timm, "create_model", create_offline)
    return asked


def train(tiny, out, **more):
    settings = {"teacher": f"timm:{BACKBONE}", "options": STUDENT, "epochs": 2, "batch_size": 4, "size": "64x64"}
    return mma_sim.train("ladder", tiny.data, out, **settings | more)


def test_the_command_trains_the_teacher_from_published_weights_and_then_the_student(mmasim, tiny, tmp_path, downloads):
    arguments = ["train", "ladder", "--set", "preset=tiny", "--data", tiny.data, "--size", "64x64", "--epochs", "2"]
    progress = mmasim(*arguments, "--teacher", f"timm:{BACKBONE}", "--teacher-epochs", "1", "--out", "run").stderr
    assert progress.index("teacher's epoch 1/1") < progress.index("epoch 2/2")
    teacher = read_checkpoint(tmp_path / "run/teacher/best.pt")
    assert downloads == [BACKBONE] and teacher.weights["encoder.bn1.num_batches_tracked"] == 1000 + 2
    assert teacher.normalization.mean == (0.5, 0.5, 0.5)  # this backbone's own
    assert load_recipe(tmp_path / "run/teacher/recipe.toml") == load_recipe("pretrained", epochs=1)
    assert load_recipe(tmp_path / "run/recipe.toml") == load_recipe("long", epochs=2)
    mmasim(*arguments, "--teacher", "run/teacher", "--out", "by-hand")
    assert_same_run(tmp_path / "run", tmp_path / "by-hand")


def test_a_run_stopped_in_its_teacher_and_in_its_student_repeats_the_whole_one(tiny, tmp_path, downloads):
    train(tiny, tmp_path / "whole")
    with pytest.raises(Stop):
        train(tiny, tmp_path / "stopped", on_teacher_save=stop)
    with pytest.raises(InputError, match="holds an earlier run"):
        train(tiny, tmp_path / "stopped")
    with pytest.raises(Stop):
        train(tiny, tmp_path / "stopped", resume=True, on_save=stop)
    train(tiny, tmp_path / "stopped", resume=True)
    assert_same_run(tmp_path / "stopped", tmp_path / "whole")
    assert len(downloads) == 2


def test_a_trained_teacher_opens_without_a_download(tiny, tmp_path, downloads):
    run = train(tiny, tmp_path, teacher=None, options={"encoder": BACKBONE}, epochs=1)
    module = mma_sim.load_trained(run.checkpoint, head="resize").module
    assert module(torch.zeros(1, 3, 40, 56)).shape == (1, 3, 40, 56)
    assert len(downloads) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"teacher": "timm:resnet81"}, "unknown timm model"),
        ({"teacher": "timm:test_vit"}, "features at strides"),
        ({"teacher": None, "teacher_epochs": 3}, "--teacher-epochs is for"),
        ({"options": {"encoder": BACKBONE, "blocks": "1,1,1,1,1"}}, "has its own blocks"),
    ],
)
def test_a_fault_is_named_before_anything_is_trained(tiny, tmp_path, downloads, settings, message):
    with pytest.raises(InputError, match=message):
        train(tiny, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()
