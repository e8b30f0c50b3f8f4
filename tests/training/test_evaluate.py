"""What is done with a checkpoint: loading, scoring, drawing and exporting."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import mma_sim
from mma_sim import InputError
from tests.training.tiny import save, scene


class Tripwire:
    """Unpickling it would create a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def exported_labels(path, image):
    """What the docs tell a user of the ONNX file to do."""
    inputs = ((image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)[None].astype(np.float32)
    return onnxruntime.InferenceSession(path).run(None, {"image": inputs})[0][0, 0]


def test_a_checkpoint_never_runs_code(trained, tmp_path):
    content, tripped = torch.load(trained.checkpoint), tmp_path / "tripped"
    torch.save(content | {"options": {"width": Tripwire(tripped)}}, tmp_path / "object.pt")
    with pytest.raises(InputError, match="only weights are loaded"):
        mma_sim.load_trained(tmp_path / "object.pt")
    (tmp_path / "net.py").write_text(f"open({str(tripped)!r}, 'w')")
    torch.save(content | {"model": f"{tmp_path / 'net.py'}:build"}, tmp_path / "function.pt")
    with pytest.raises(InputError, match="name that function with --model"):
        mma_sim.load_trained(tmp_path / "function.pt")
    assert not tripped.exists()


def flip_a_weight(path):
    data, weights = path.read_bytes(), torch.load(path)["weights"]["0.weight"].numpy().tobytes()
    path.write_bytes(data.replace(weights, weights[::-1]))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b""), "is damaged, or is not a checkpoint"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "is damaged"),
        (flip_a_weight, "is damaged"),
        (lambda path: torch.save(torch.load(path)["weights"], path), "not a checkpoint written by mmasim train"),
        (lambda path: torch.save(torch.load(path) | {"format_version": 3}, path), "upgrade mmasim"),
        (lambda path: torch.save(torch.load(path) | {"options": {"width": 4}}, path), "do not fit the network"),
        (lambda path: torch.save(torch.load(path) | {"size": None}, path), "best.pt: size: 'None' is not"),
        (lambda path: torch.save(torch.load(path) | {"normalization": {"mean": [0]}}, path), "three means"),
        (lambda path: torch.save(torch.load(path) | {"records": [3]}, path), "must be a list"),
        (lambda path: torch.save(torch.load(path) | {"records": [[{"change": 3}]]}, path), "lists entries like"),
        (Path.unlink, "cannot read"),
    ],
)
def test_a_bad_checkpoint_gets_a_message(tiny, trained, tmp_path, spoil, message):
    spoil(path := Path(shutil.copy(trained.checkpoint, tmp_path)))
    with pytest.raises(InputError, match=message):
        mma_sim.load_trained(path, function=tiny.model)


def test_evaluate_agrees_with_counts_from_the_exported_model(mmasim, tiny, trained):
    mmasim("export", trained.checkpoint, "--model", tiny.model, "--head", "argmax", "-o", "labels.onnx")
    mmasim("export", trained.checkpoint, "--model", tiny.model, "-o", "scores.onnx")
    arguments = ("evaluate", trained.folder, "--data", tiny.data, "--model", tiny.model, "--split", "test")
    report = json.loads(mmasim(*arguments, "--format", "json").stdout)
    scenes = [scene(200 + number) for number in range(3)]
    found = np.stack([exported_labels("labels.onnx", image) for image, _ in scenes])
    truth = np.stack([mask for _, mask in scenes])
    ious = [100 * ((found == n) & (truth == n)).sum() / ((found == n) | (truth == n)).sum() for n in range(3)]
    assert [row["iou"] for row in report["classes"]] == pytest.approx(ious)
    assert report["miou"] == pytest.approx(np.mean(ious))
    assert report["miou_8bit"] == pytest.approx(report["miou"], abs=2)
    assert report["time_us"] == pytest.approx(mma_sim.estimate("scores.onnx").time_us)
    table = mmasim(*arguments).stdout
    assert f"mIoU {report['miou']:.1f}% in float" in table and max(map(len, table.splitlines())) <= 100


def test_a_smaller_size_is_still_scored_on_whole_masks(mmasim, tiny, trained):
    arguments = ("evaluate", trained.folder, "--data", tiny.data, "--model", tiny.model, "--no-8bit", "--format", "csv")
    means = list(csv.DictReader(mmasim(*arguments, "--size", "8x8").stdout.splitlines()))[-1]
    assert list(means) == ["class", "iou", "precision", "recall", "f1"]
    assert 20 < float(means["iou"]) < trained.best.val_miou - 5


def test_data_with_other_classes_is_refused(tiny, trained, tmp_path):
    data = shutil.copytree(tiny.data, tmp_path / "data")
    (data / "classes.txt").write_text("Ground\nblue\nred")
    with pytest.raises(InputError, match=r"class 1 is 'red' in .* but 'blue' in"):
        mma_sim.evaluate(trained.folder, data, function=tiny.model)


def test_predict_draws_the_labels_that_onnxruntime_gives(mmasim, tiny, tmp_path):
    options = ("--set", "level3_modules=1", "--set", "level4_modules=1", "--epochs", 3)
    mmasim("train", "mmanet", "--data", tiny.data, "--recipe", tiny.recipe, "--out", "run", *options)
    mmasim("export", "run/best.pt", "--head", "argmax", "-o", "net.onnx")
    mmasim("predict", "run", tiny.data / "val/images", "-o", "drawn", "--labels")
    labels = np.asarray(Image.open(tmp_path / "drawn/1_labels.png"))
    assert len(np.unique(labels)) > 1
    assert np.array_equal(labels, exported_labels("net.onnx", scene(101)[0]))


def test_overlays_blend_the_legends_colours_at_the_images_own_size(mmasim, tiny, trained, tmp_path):
    image, mask = scene(7, 64, 40)
    save(tmp_path / "photos/day.1/a.b.png", image)
    for _ in range(2):  # the second time, the folder holds the first time's overlay
        result = mmasim("predict", trained.folder, "photos", "-o", "photos", "--model", tiny.model, "--format", "json")
    report = json.loads(result.stdout)
    assert report["overlays"] == ["photos/day.1/a.b_overlay.png"]
    colours = np.array([list(bytes.fromhex(row["colour"][1:])) for row in report["classes"]])
    errors = np.abs(np.asarray(Image.open(report["overlays"][0])) - (image + colours[mask]) / 2).max(-1)
    assert (errors <= 1).mean() > 0.85


def test_predict_replaces_nothing_of_the_users(mmasim, tiny, trained, tmp_path):
    for name in ("a.png", "a_labels.png", "other/a.png"):
        save(tmp_path / name, scene(0)[0])
    before = (tmp_path / "a_labels.png").read_bytes()
    for images, message in (
        (["a.png"], "was not drawn by mmasim predict"),
        (["a.png", "a_labels.png"], "it is an input"),
        (["a.png", "other/a.png"], "would both be drawn to"),
        (["b.png"], "there is no image or folder b.png"),
    ):
        result = mmasim("predict", trained.folder, *images, "-o", ".", "--labels", "--model", tiny.model, status=2)
        assert message in result.stderr
    assert (tmp_path / "a_labels.png").read_bytes() == before


@pytest.mark.parametrize("out", ["data/val/images", "data/train/masks/new", "data/test", "link"])
def test_predict_leaves_a_data_set_as_it_was(mmasim, tiny, trained, tmp_path, out):
    files = sorted(shutil.copytree(tiny.data, tmp_path / "data").rglob("*"))
    (tmp_path / "link").symlink_to("data/val/images")
    arguments = ("predict", trained.folder, "data/val/images", "--model", tiny.model, "-o")
    assert "would become part of the data set" in mmasim(*arguments, out, status=2).stderr
    assert sorted((tmp_path / "data").rglob("*")) == files
    mmasim(*arguments, "data/overlays")


def test_predict_may_draw_beside_images_that_have_no_masks(mmasim, tiny, trained, tmp_path):
    save(tmp_path / "images/a.png", scene(0)[0])
    mmasim("predict", trained.folder, "images", "--model", tiny.model, "-o", "images")
    assert (tmp_path / "images/a_overlay.png").exists()


@pytest.mark.parametrize("output", ["run/last.pt", "run/new.PTH", "link.onnx"])
def test_an_export_never_replaces_a_checkpoint(mmasim, tiny, trained, tmp_path, output):
    before = (shutil.copytree(trained.folder, tmp_path / "run") / "last.pt").read_bytes()
    (tmp_path / "link.onnx").symlink_to("run/last.pt")
    result = mmasim("export", "run/best.pt", "--model", tiny.model, "-o", output, status=2)
    assert "a checkpoint's name" in result.stderr and (tmp_path / "run/last.pt").read_bytes() == before
