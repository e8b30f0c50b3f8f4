"""A data set, from its top folder: a published one, or the user's own images and masks."""

import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from mma_sim.errors import InputError, unknown_name
from mma_sim.files import PathLike
from mma_sim.training.class_lists import ClassList, folder_classes, numbered_class_names
from mma_sim.training.data_folders import SplitFolders, is_data_folder_name, photographs, split_files, split_folders
from mma_sim.training.images import is_prediction
from mma_sim.training.mask_labels import data_set_encodings
from mma_sim.training.pairing import paired_files
from mma_sim.training.published_layouts import SPLITS, Splits, published_layout, uses_published_classes
from mma_sim.training.samples import Sample

_HELD_OUT_SHARE = 10  # one image in this many


@dataclass(frozen=True)
class DataSet:
    root: Path
    layout: str
    classes: ClassList
    splits: Mapping[str, tuple[Sample, ...]]
    is_flat: bool  # its folders have no splits, so any `val` is held out from `train`

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.classes.names

    def split(self, name: str) -> tuple[Sample, ...]:
        """The samples of `train`, `val`, `test` or `all`."""
        splits = {**self.splits, "all": tuple(sample for samples in self.splits.values() for sample in samples)}
        if name.lower() not in (*SPLITS, "all"):
            raise unknown_name("split", name, splits)
        if not splits.get(name.lower()):
            present = ", ".join(split for split, samples in splits.items() if samples)
            raise InputError(f"{self.root} has no labelled '{name}' images; its splits are {present}")
        return splits[name.lower()]

    def class_difference(self, learned: tuple[str, ...], source: str) -> str | None:
        """The first class that `source` names otherwise, in words. Classes that are only numbered match any."""
        if numbered_class_names(len(learned)) in (learned, self.class_names):
            return None
        for number, (theirs, ours) in enumerate(zip(learned, self.class_names, strict=True)):
            if theirs.casefold() != ours.casefold():
                lines = self.classes.lines
                where = f"{self.classes.path}, line {lines[number].line}" if lines else self.root
                return f"class {number} is '{theirs}' in {source}, but '{ours}' in {where}"
        return None


def open_data_set(root: PathLike, classes: int | None = None) -> DataSet:
    """Recognise the layout under `root` and pair its files. `classes` counts those of a folder without classes.txt."""
    root = Path(root)
    _check_folder(root)
    if (published := published_layout(root)) and uses_published_classes(root, published):
        layout, class_list, splits = published.name, published.classes, published.splits(root)
    else:
        layout, (class_list, splits) = "folder", _own_data(root, classes)
    if not any(splits.values()):
        raise InputError(f"{root} has the {layout} layout but holds no images")
    if classes not in (None, len(class_list.names)):
        lines = class_list.lines
        first = f"; the first is '{lines[0].name}', in {class_list.path}, line {lines[0].line}" if lines else ""
        raise InputError(f"{root} has {len(class_list.names)} classes, but the network has {classes}{first}")
    is_flat = not splits.get("val") and sum(map(bool, splits.values())) == 1
    if not splits.get("val") and len(splits.get("train", ())) > 1:
        splits |= _with_held_out(splits["train"])
    return DataSet(root, layout, class_list, splits, is_flat)


def data_set_reading(folder: Path) -> Path | None:
    """The top folder of a data set that would take new pictures in `folder` for its own, if there is one."""
    for path in (Path(os.path.abspath(folder)), folder.resolve()):  # noqa: PTH100, as a data set may hold links
        for inner, root in pairwise((path, *path.parents)):
            if is_data_folder_name(inner.name) and _labelled_folders(root):
                return root
        if path in _labelled_folders(path):
            return path
    return None


def unlabelled_images(root: Path) -> list[Path]:
    """The images in and below `root`. Of a data set only the training images: never its masks or its test images."""
    _check_folder(root)
    if published_layout(root):
        return [sample.image for sample in open_data_set(root).split("train")]
    train = split_folders(root).get("train")
    if not (images := [path for path in photographs(train.images if train else root) if not is_prediction(path)]):
        raise InputError(f"{root} holds no images")
    return images


def _check_folder(root: Path) -> None:
    if not root.is_dir():
        raise InputError(f"the data folder {root} {'is a file' if root.exists() else 'does not exist'}")


def _own_data(root: Path, classes: int | None) -> tuple[ClassList, Splits]:
    folders = split_folders(root)
    files = {split: split_files(root, each) for split, each in folders.items()}
    if not any(masks for _, masks in files.values()):
        raise InputError(
            f"{root} is not a known data set: it must hold images/ and masks/, with pictures in both, or be the top "
            "folder of Cityscapes (leftImg8bit/), CamVid (trainannot/), KITTI (training/image_2/) or WildDash2 "
            "(panoptic.json)"
        )
    class_list, pairs = folder_classes(root, classes), {}
    for split, (images, masks) in files.items():
        if masks or split != "test":  # a competition keeps its test masks to itself
            pairs[split] = _paired(folders[split], images, masks)
    encodings = data_set_encodings([mask for each in pairs.values() for _, mask in each], class_list)
    return class_list, {
        split: tuple(Sample(image, mask, class_list, encodings.get(mask)) for image, mask in each)
        for split, each in pairs.items()
    }


def _paired(folders: SplitFolders, images: list[Path], masks: list[Path]) -> list[tuple[Path, Path]]:
    if not masks:
        raise InputError(f"{images[0]} has no mask: there is no folder of masks for {folders.images}")
    return paired_files(folders.images, images, folders.masks or folders.images, masks)


def _labelled_folders(root: Path) -> list[Path]:
    """The folders of images under `root` that have masks, other than masks that `predict` drew among them."""
    if layout := published_layout(root):
        return [root / mark for mark in layout.marks]
    try:
        folders = split_folders(root).values()
    except InputError:  # it has two folders for one purpose, and is a data set all the more
        return [root]
    return [each.images for each in folders if each.masks or not all(map(is_prediction, split_files(root, each)[1]))]


def _with_held_out(samples: tuple[Sample, ...]) -> Splits:
    """A tenth for validation, chosen by file name so that every run and seed agrees."""
    shuffled = sorted(samples, key=lambda sample: zlib.crc32(bytes(Path(sample.image.stem))))
    held_out = {sample.image for sample in shuffled[::-1][: max(1, len(samples) // _HELD_OUT_SHARE)]}
    return {
        "train": tuple(sample for sample in samples if sample.image not in held_out),
        "val": tuple(sample for sample in samples if sample.image in held_out),
    }
