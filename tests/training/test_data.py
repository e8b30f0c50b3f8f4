import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from mma_sim import InputError
from mma_sim.training.images import normalized
from mma_sim.training.layouts import open_data_set
from mma_sim.training.training_data import checked_data
from tests.training.tiny import COLOURS, save, scene

# cityscapesScripts' labels.py: the ids of the 19 classes, in order.
CITYSCAPES_IDS = [7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33]
ALL_IDS = [list(range(34))]
MAPPED_IDS = [[CITYSCAPES_IDS.index(number) if number in CITYSCAPES_IDS else 255 for number in range(34)]]
BLANK = np.zeros((1, 34, 3))


@pytest.fixture
def data(tiny, tmp_path):
    return shutil.copytree(tiny.data, tmp_path / "data")


def test_cityscapes_ids_become_its_19_classes(tmp_path):
    for split in ("train", "val", "test"):
        save(tmp_path / f"leftImg8bit/{split}/ulm/ulm_000000_000019_leftImg8bit.png", BLANK)
        save(tmp_path / f"gtFine/{split}/ulm/ulm_000000_000019_gtFine_labelIds.png", ALL_IDS)
        save(tmp_path / f"gtFine/{split}/ulm/ulm_000000_000019_gtFine_color.png", BLANK)
    data_set = open_data_set(tmp_path)
    assert data_set.split("val")[0].read_labels().tolist() == MAPPED_IDS
    assert (len(data_set.class_names), data_set.class_names[0], data_set.class_names[13]) == (19, "road", "car")
    with pytest.raises(InputError, match="no labelled 'test' images"):
        data_set.split("test")


def test_kitti_holds_out_a_tenth(tmp_path):
    for number in range(20):
        save(tmp_path / f"training/image_2/{number:06}_10.png", BLANK)
        save(tmp_path / f"training/semantic/{number:06}_10.png", ALL_IDS)
    data_set = open_data_set(tmp_path)
    train, val = ({sample.image for sample in data_set.split(name)} for name in ("train", "val"))
    assert (len(train), len(val), len(train | val), len(data_set.split("all"))) == (18, 2, 20, 20)
    assert data_set.split("train")[0].read_labels().tolist() == MAPPED_IDS


def test_wilddash_segments_become_cityscapes_classes(tmp_path):
    save(tmp_path / "images/at0001_100000.jpg", np.zeros((1, 4, 3)))
    save(tmp_path / "panoptic/at0001_100000.png", [[(7, 0, 0), (1, 2, 3), (0, 0, 0), (9, 1, 0)]])
    segments = [{"id": 7, "category_id": 7}, {"id": 197_121, "category_id": 26}, {"id": 265, "category_id": 36}]
    annotations = [{"file_name": "at0001_100000.png", "segments_info": segments}]
    (tmp_path / "panoptic.json").write_text(json.dumps({"annotations": annotations}))
    assert open_data_set(tmp_path).split("all")[0].read_labels().tolist() == [[0, 13, 255, 255]]


def test_wilddash_maps_24_of_its_own_categories(tmp_path):
    policy = dict.fromkeys([38, 41, 43, 61, 64, 70, 74, 75, 76, 79], 0) | dict.fromkeys([52, 65, 77, 80], 1)
    policy |= {56: 3, 45: 5, 46: 5, 78: 9, 47: 12, 48: 12, 49: 12, 35: 13, 34: 14, 58: 17}
    added = range(34, 81)
    save(tmp_path / "images/a.jpg", np.zeros((1, len(added), 3)))
    save(tmp_path / "panoptic/a.png", [[(category, 0, 0) for category in added]])
    segments = [{"id": category, "category_id": category} for category in added]
    annotations = [{"file_name": "a.png", "segments_info": segments}]
    (tmp_path / "panoptic.json").write_text(json.dumps({"annotations": annotations}))
    assert len(policy) == 24
    assert open_data_set(tmp_path).split("all")[0].read_labels().tolist() == [[policy.get(n, 255) for n in added]]


def test_camvid_ignores_label_11_and_takes_png_or_jpeg(tmp_path):
    for split, suffix in (("train", "png"), ("val", "JPG")):
        save(tmp_path / split / f"a.{suffix}", np.zeros((1, 3, 3)))
        save(tmp_path / f"{split}annot/a.png", [[0, 10, 11]])
    data_set = open_data_set(tmp_path)
    assert [sample.read_labels().tolist() for sample in data_set.split("all")] == [[[0, 10, 255]]] * 2


def test_a_folder_as_people_save_it_gives_the_same_data(tiny, data):
    masks = data / "train/masks"
    palette = Image.open(masks / "0.png")
    palette.putpalette(COLOURS.flatten().tolist())
    palette.save(masks / "0.png")
    Image.open(masks / "1.png").convert("RGB").save(masks / "1.png")
    Image.fromarray(np.asarray(Image.open(masks / "2.png"), np.uint16)).save(masks / "2.png")
    (masks / "3.png").rename(masks / "3.PNG")
    (masks / "._4.png").write_bytes(b"macOS")
    (masks / "Thumbs.db").write_bytes(b"Windows")
    masks.rename(data / "train/Masks")
    (data / "classes.txt").write_text("ground \n\nred\nblue\n\n", encoding="utf-8-sig", newline="\r\n")
    messy, clean = checked_data(data, None, {}), checked_data(tiny.data, None, {})
    assert (messy.train, messy.size, messy.data_set.class_names) == (clean.train, (32, 24), ("ground", "red", "blue"))


@pytest.mark.parametrize("pattern", ["{split}/{kind}", "{kind}/{split}"])
@pytest.mark.parametrize("spellings", [("train", "valid", "test"), ("Training", "Validation", "Testing")])
def test_splits_under_their_other_names_stay_apart(tiny, tmp_path, pattern, spellings):
    for split, spelling in zip(("train", "val", "test"), spellings, strict=True):
        for kind in ("images", "masks"):
            shutil.copytree(tiny.data / split / kind, tmp_path / pattern.format(split=spelling, kind=kind))
    splits = open_data_set(tmp_path, classes=3).splits
    assert {name: len(samples) for name, samples in splits.items()} == {"train": 16, "val": 4, "test": 3}


def test_unlabelled_test_images_do_not_stop_training(data):
    shutil.rmtree(data / "test/masks")
    assert list(open_data_set(data).splits) == ["train", "val"]


def test_images_in_a_linked_folder_count(tiny, data):
    for kind in ("images", "masks"):
        (data / "train" / kind / "more").symlink_to(tiny.data / "test" / kind)
    assert len(open_data_set(data).split("train")) == 16 + 3


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: (data / "train/masks/3.png").unlink(), "train/images/3.png has no mask"),
        (lambda data: (data / "val/images/3.png").unlink(), "val/masks/3.png has no image"),
        (lambda data: save(data / "val/masks/1.png", np.zeros((5, 6))), "1.png is 32x24, but its mask"),
        (lambda data: save(data / "train/masks/9.png", np.full((24, 32), 3)), "9.png holds the label 3, out of the"),
        (lambda data: save(data / "train/masks/2.png", scene(0)[0]), "2.png holds colours"),
        (lambda data: Image.new("F", (32, 24), 0.5).save(data / "val/masks/2.png", "TIFF"), "2.png holds fractions"),
        (lambda data: save(data / "train/images/2.jpg", scene(0)[0]), "have the same name"),
        (lambda data: (path := data / "train/images/5.png").write_bytes(path.read_bytes()[:500]), "5.png: image file"),
        (lambda data: [save(path, 255 * (scene(0)[1] > 0)) for path in data.glob("*/masks/*")], "hold only 'ground'"),
        (lambda data: shutil.copytree(data / "val", data / "valid"), "holds both val/images and valid/images"),
        (lambda data: (data / "classes.txt").unlink(), "--classes"),
        (lambda data: [shutil.rmtree(path) for path in data.glob("*/images")], "not a known data set"),
    ],
)
def test_bad_data_is_named_before_training_starts(mmasim, tiny, data, tmp_path, spoil, message):
    spoil(data)
    assert message in mmasim("train", tiny.model, "--data", data, "--out", "run", status=2).stderr
    assert not (tmp_path / "run").exists()


def test_normalisation_is_torchvisions():
    pixel = normalized(torch.tensor([255, 0, 128], dtype=torch.uint8).reshape(1, 3, 1, 1))
    assert pixel.flatten().tolist() == pytest.approx([2.2489, -2.0357, 0.4265], abs=1e-4)
