"""Training from a checkpoint, and with a teacher."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import mma_sim
from mma_sim import InputError, load_recipe
from mma_sim.training.checkpoints import read_checkpoint, write_checkpoint
from mma_sim.training.images import IMAGENET, Normalization
from mma_sim.training.layouts import open_data_set
from mma_sim.training.teachers import load_teacher
from tests.training.tiny import NETWORK, Stop, assert_same_run, save, scene, stop

SMALL_LMFFNET = {"m": 1, "n": 1}


@pytest.fixture
def standing_still(tiny):
    """A recipe that leaves the weights where they started."""
    return load_recipe(tiny.recipe, epochs=1, learning_rate=1e-12)


@pytest.fixture
def two_classes(tiny, tmp_path):
    data = shutil.copytree(tiny.data, tmp_path / "two")
    (data / "classes.txt").write_text("ground\nbox")
    for path in data.glob("*/masks/*"):
        save(path, np.asarray(Image.open(path)) > 0)
    return data


@pytest.fixture(scope="module")
def design_run(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("design")
    return mma_sim.train(
        "lmffnet", tiny.data, folder, recipe=tiny.recipe, epochs=1, size="16x16", options=SMALL_LMFFNET
    )


@pytest.fixture
def rescaled(trained, tmp_path):
    """The trained network, taking inputs that are four times as large."""
    checkpoint = read_checkpoint(trained.checkpoint)
    normalization = Normalization(IMAGENET.mean, tuple(std / 4 for std in IMAGENET.std))
    weights = checkpoint.weights | {"0.weight": checkpoint.weights["0.weight"] / 4}
    write_checkpoint(tmp_path / "rescaled.pt", replace(checkpoint, weights=weights, normalization=normalization))
    return tmp_path / "rescaled.pt"


def changed_weights(first, second):
    one, other = read_checkpoint(first).weights, read_checkpoint(second).weights
    learned = [key for key in one if key.endswith(("weight", "bias"))]
    return [key for key in learned if one[key].shape != other[key].shape or (one[key] - other[key]).abs().max() > 1e-6]


def test_a_run_starts_from_the_checkpoints_weights(tiny, trained, standing_still, tmp_path):
    run = mma_sim.train(tiny.model, tiny.data, tmp_path, init=trained.folder, recipe=standing_still, seed=5)
    assert not changed_weights(run.checkpoint, trained.checkpoint)


def test_a_checkpoint_as_the_model_brings_its_options_size_and_the_short_recipe(mmasim, tiny, design_run, tmp_path):
    mmasim("train", design_run.checkpoint, "--data", tiny.data, "--out", "run", "--epochs", 1)
    before, after = read_checkpoint(design_run.checkpoint), read_checkpoint(tmp_path / "run/best.pt")
    assert (after.model, after.options, after.size) == ("lmffnet", before.options, (16, 16))
    assert load_recipe(tmp_path / "run/recipe.toml") == load_recipe("finetune", epochs=1)
    mmasim("train", "LMFFNet", "--init", design_run.folder, "--data", tiny.data, "--out", "named", "--epochs", 1)
    assert_same_run(tmp_path / "run", tmp_path / "named")


def test_other_classes_get_a_fresh_classifier_and_nothing_else_does(
    tiny, trained, two_classes, standing_still, tmp_path, caplog
):
    settings = {"init": trained.checkpoint, "recipe": standing_still}
    with pytest.raises(InputError, match="as with --classes 2"):
        mma_sim.train(tiny.model, two_classes, tmp_path / "run", **settings)
    run = mma_sim.train(tiny.model, two_classes, tmp_path / "run", options={"classes": 2}, **settings)
    assert changed_weights(run.checkpoint, trained.checkpoint) == ["4.weight", "4.bias"]
    assert "3 classes and the data has 2, so the classifier ('4') starts from fresh weights" in caplog.text


def test_a_design_follows_the_datas_classes(design_run, two_classes, standing_still, tmp_path):
    run = mma_sim.train(design_run.folder, two_classes, tmp_path / "run", recipe=standing_still)
    assert read_checkpoint(run.checkpoint).options["classes"] == 2
    assert 0 < len(changed_weights(run.checkpoint, design_run.checkpoint)) < 10


def test_a_start_that_does_not_fit_is_refused(mmasim, tiny, trained, design_run, tmp_path):
    for arguments, message in (
        ([tiny.model, "--init", trained.folder, "--set", "width=4"], "do not fit the network: size mismatch"),
        ([tiny.model, "--init", trained.folder, "--set", "depth=2"], "do not fit the network: Missing key"),
        ([trained.checkpoint], "never runs code by itself"),
        (["mmanet", "--init", design_run.folder], "holds the built-in lmffnet, so it cannot start mmanet"),
        ([design_run.folder, "--set", "m=2"], "was trained with m=1, not 2"),
        ([design_run.folder, "--init", trained.folder], "two checkpoints to start from"),
        (["lmffnet", "--init", "missing.pt"], "cannot read missing.pt"),
    ):
        assert message in mmasim("train", *arguments, "--data", tiny.data, "--out", "run", status=2).stderr
    assert not (tmp_path / "run").exists()


def test_a_checkpoints_own_normalisation_is_kept(mmasim, tiny, trained, rescaled, standing_still, tmp_path):
    plain, other = (
        mma_sim.train(tiny.model, tiny.data, tmp_path / path.stem, init=path, recipe=standing_still)
        for path in (trained.checkpoint, rescaled)
    )
    assert read_checkpoint(other.checkpoint).normalization == read_checkpoint(rescaled).normalization
    assert (other.best.loss, other.best.val_miou) == pytest.approx((plain.best.loss, plain.best.val_miou))
    report = mmasim("evaluate", other.folder, "--data", tiny.data, "--model", tiny.model, "--format=json").stdout
    assert json.loads(report)["miou"] == pytest.approx(plain.best.val_miou)


def test_a_teacher_gets_its_own_normalisation_and_scale(tiny, trained, rescaled):
    def teacher(path, size, crop):
        sizes = (mma_sim.parsing.parse_size(text) for text in (size, crop))
        return load_teacher(path, None, tiny.model, open_data_set(tiny.data), *sizes)

    image, mask = scene(0, 64, 48)
    images = torch.from_numpy(image).permute(2, 0, 1)[None]
    plain, other = (teacher(path, "64x48", "64x48") for path in (trained.checkpoint, rescaled))
    torch.testing.assert_close(other.scores(images), plain.scores(images))
    assert (plain.scores(images)[0].argmax(0).numpy() == mask).mean() > 0.9
    assert (plain.input_size, teacher(rescaled, "64x48", "32x32").input_size) == ((32, 24), (16, 16))
    assert not any(part.training for part in plain.trained.module.modules())


def test_a_student_learns_from_its_teacher_what_the_labels_do_not_say(tiny, trained, tmp_path):
    data = shutil.copytree(tiny.data, tmp_path / "data")
    for path in data.glob("train/masks/*"):
        mask = np.asarray(Image.open(path))
        save(path, np.where(mask == 2, 255, mask))
    alone, taught = (
        mma_sim.train(tiny.model, data, tmp_path / name, recipe=tiny.recipe, teacher=teacher, seed=3)
        for name, teacher in (("alone", None), ("taught", trained.folder))
    )
    assert alone.best.val_miou < 67 and taught.best.val_miou > 80


def test_a_teacher_that_does_not_fit_is_refused(mmasim, tiny, trained, two_classes, tmp_path):
    (tmp_path / "other.py").write_text(NETWORK)
    renamed = shutil.copytree(tiny.data, tmp_path / "renamed")
    (renamed / "classes.txt").write_text("ground\nblue\nred")
    for arguments, message in (
        ([tiny.model, "--data", two_classes, "--classes", 2], "has 3 classes, but"),
        ([tiny.model, "--data", renamed], "class 1 is 'red' in the teacher"),
        (["other.py:build", "--data", tiny.data], "name that function with --teacher-model"),
    ):
        assert message in mmasim("train", *arguments, "--teacher", trained.folder, "--out", "run", status=2).stderr
    mmasim("train", *arguments, "--teacher", trained.folder, "--teacher-model", tiny.model, "--out=run", "--epochs=1")


def test_a_taught_run_resumes_only_with_the_same_start_and_teacher(tiny, trained, design_run, rescaled, tmp_path):
    def train(name, **more):
        settings = {"recipe": tiny.recipe, "epochs": 2, "init": trained.checkpoint, "teacher": design_run.folder}
        return mma_sim.train(tiny.model, tiny.data, tmp_path / name, **settings | more)

    train("whole")
    with pytest.raises(Stop):
        train("stopped", on_save=stop)
    for option in ("init", "teacher"):
        for other in (rescaled, None):
            with pytest.raises(InputError, match=rf"was started with {option} \(checksum"):
                train("stopped", resume=True, **{option: other})
    train("stopped", resume=True, init=shutil.copy(trained.checkpoint, tmp_path / "moved.pt"))
    assert_same_run(tmp_path / "stopped", tmp_path / "whole")


@pytest.mark.parametrize("option", ["--init", "--teacher"])
def test_a_run_never_writes_over_what_it_reads(mmasim, tiny, trained, tmp_path, option):
    shutil.copytree(trained.folder, tmp_path / "run")
    (tmp_path / "link.pt").symlink_to("run/last.pt")
    for source in ("run", "link.pt"):
        result = mmasim("train", *tiny.arguments, option, source, "--out", "run", "--resume", status=2)
        assert "would write over" in result.stderr
