"""Checkpoints of earlier releases, and of adapted networks."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import mma_sim
from mma_sim import InputError
from mma_sim.parsing import Size
from mma_sim.training.checkpoints import read_checkpoint, write_adapted_checkpoint
from mma_sim.transforms.pytorch import rebuild
from tests.training.tiny import scene

STORED = Path(__file__).parent / "stored"
PLAIN_V1 = STORED / "checkpoint-v1.pt"
ADAPTED_V1 = STORED / "checkpoint-v1-adapted.pt"  # the slow network's last.pt, after 4 epochs with --adapt-to tda4vm


def test_a_version_1_checkpoint_still_gives_its_labels(tiny, tmp_path):
    mma_sim.predict(PLAIN_V1, tiny.data / "val/images/0.png", tmp_path, labels=True, function=tiny.model)
    assert (np.asarray(Image.open(tmp_path / "0_labels.png")) == scene(100)[1]).mean() > 0.9


def test_a_version_1_checkpoint_with_changes_scores_as_it_did(tiny):
    stored = torch.load(ADAPTED_V1)
    assert (stored["format_version"], len(stored["changes"])) == (1, 3)
    accuracy = mma_sim.evaluate(ADAPTED_V1, tiny.data, function=tiny.slow_model, quantized=False).accuracy
    assert accuracy.miou == pytest.approx(stored["run"]["history"][-1]["val_miou"], abs=0.1)


@pytest.mark.parametrize(("stored", "least_miou"), [(PLAIN_V1, 80), (ADAPTED_V1, 70)])
def test_a_version_1_run_still_resumes_but_not_with_a_teacher(tiny, trained, tmp_path, stored, least_miou):
    """The network is rebuilt from the stored changes, whatever this release would choose."""
    shutil.copy(stored, tmp_path / "last.pt")
    model, settings = tiny.slow_model if stored == ADAPTED_V1 else tiny.model, {"recipe": tiny.recipe, "resume": True}
    with pytest.raises(InputError, match="was started with teacher none"):
        mma_sim.train(model, tiny.data, tmp_path, teacher=trained.folder, teacher_model=tiny.model, **settings)
    history = mma_sim.train(model, tiny.data, tmp_path, **settings).history
    assert [epoch.epoch for epoch in history] == [1, 2, 3, 4, 5, 6]
    assert history[-1].val_miou > least_miou
    assert read_checkpoint(tmp_path / "last.pt").records == read_checkpoint(stored).records


def test_a_checkpoint_holds_several_adaptations_in_a_row(tiny, tmp_path):
    path, image = ADAPTED_V1, torch.randn(1, 3, 24, 32)
    for number, module_path in enumerate(("0", "4")):
        record = [{"change": "dsc", "modules": [module_path]}]
        adapted = rebuild(mma_sim.load_trained(path, function=tiny.slow_model).module.network, record)
        write_adapted_checkpoint(tmp_path / f"{number}.pt", path, record, adapted.state_dict(), size=Size(16, 16))
        path = tmp_path / f"{number}.pt"
    checkpoint, loaded = read_checkpoint(path), mma_sim.load_trained(path, function=tiny.slow_model)
    assert (len(checkpoint.records), checkpoint.run, loaded.size) == (3, {}, (16, 16))
    assert torch.equal(loaded.module(image), adapted(image))
    run = mma_sim.train(tiny.slow_model, tiny.data, tmp_path / "run", init=path, recipe=tiny.recipe, epochs=1)
    assert read_checkpoint(run.checkpoint).records == checkpoint.records


def test_an_adapted_checkpoint_never_replaces_its_original(trained, tmp_path):
    folder = shutil.copytree(trained.folder, tmp_path / "run")
    with pytest.raises(InputError, match="it is an input"):
        write_adapted_checkpoint(folder / "best.pt", folder, [], {})
