"""Where each published data set keeps its images and masks, and what its labels mean."""

import json
import os
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from torchvision.datasets import Cityscapes

from mma_sim.errors import InputError, unknown_name
from mma_sim.files import PathLike, read_text
from mma_sim.training.images import IGNORED, image_files, read_image, read_mask

SPLITS = ("train", "val", "test")
MAX_CLASSES = IGNORED
CITYSCAPES_CLASSES = tuple(label.name for label in Cityscapes.classes if not label.ignore_in_eval)
CAMVID_CLASSES = (
    "sky", "building", "pole", "road", "pavement", "tree", "sign", "fence", "car", "pedestrian", "bicyclist"
)  # fmt: skip

_CITYSCAPES_LABELS = {
    label.id: IGNORED if label.ignore_in_eval else label.train_id for label in Cityscapes.classes if label.id >= 0
}
_SPLIT_SPELLINGS = {
    "train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
_DATA_FOLDERS = (
    "images", "masks", "leftimg8bit", "gtfine", "panoptic", *_SPLIT_SPELLINGS, *(f"{split}annot" for split in SPLITS)
)  # fmt: skip
_HELD_OUT_SHARE = 10  # one image in this many


@dataclass(frozen=True)
class Sample:
    """An image and its mask. `labels` gives the class of each number that the mask may hold."""

    image: Path
    mask: Path
    labels: Mapping[int, int]
    panoptic: bool = False  # the mask's number is R + 256 G + 256^2 B

    def read_labels(self) -> np.ndarray:
        """The mask as bytes that are class numbers or IGNORED."""
        if self.panoptic:
            red, green, blue = read_image(self.mask).numpy().astype(np.int32)
            values = red + (green << 8) + (blue << 16)
        else:
            values = read_mask(self.mask)
        unknown = MAX_CLASSES + 1
        table = np.full(max(self.labels) + 2, unknown, np.uint16)
        table[list(self.labels)] = list(self.labels.values())
        labels = table[np.where(values < 0, len(table) - 1, np.minimum(values, len(table) - 1))]
        if (labels == unknown).any():
            raise InputError(f"the mask {self.mask} holds the label {values[labels == unknown][0]}, {self._allowed()}")
        return labels.astype(np.uint8)

    def _allowed(self) -> str:
        if self.panoptic:
            return "which is not among its segments in panoptic.json"
        return f"out of the range 0 to {max(set(self.labels) - {IGNORED})} ({IGNORED} marks pixels to ignore)"


@dataclass(frozen=True)
class DataSet:
    root: Path
    layout: str
    class_names: tuple[str, ...]
    splits: Mapping[str, tuple[Sample, ...]]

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
                return f"class {number} is '{theirs}' in {source}, but '{ours}' in {self.root}"
        return None


_Found = tuple[tuple[str, ...], dict[str, tuple[Sample, ...]]]


def open_data_set(root: PathLike, classes: int | None = None) -> DataSet:
    """Recognise the layout under `root` and pair its files. `classes` counts those of a folder without classes.txt."""
    root = Path(root)
    _check_folder(root)
    layout = _layout_of(root)
    if layout is None:
        raise InputError(
            f"{root} is not a known data set: it must hold images/ and masks/, or be the top folder of "
            "Cityscapes (leftImg8bit/), CamVid (trainannot/), KITTI (training/image_2/) or WildDash2 (panoptic.json)"
        )
    class_names, splits = _LAYOUTS[layout][1](root, classes)
    if not any(splits.values()):
        raise InputError(f"{root} has the {layout} layout but holds no images")
    if classes not in (None, len(class_names)):
        raise InputError(f"{root} has {len(class_names)} classes, but the network has {classes}")
    if not splits.get("val") and len(splits.get("train", ())) > 1:
        splits |= _with_held_out(splits["train"])
    return DataSet(root, layout, class_names, splits)


def data_set_reading(folder: Path) -> Path | None:
    """The top folder of a data set that would take new pictures in `folder` for its own, if there is one."""
    mask_folders = ("masks", *(f"{split}/masks" for split in _SPLIT_SPELLINGS))
    for path in (Path(os.path.abspath(folder)), folder.resolve()):  # noqa: PTH100, as a data set may hold links
        for inner, root in pairwise((path, *path.parents)):
            layout = _layout_of(root) if inner.name.lower() in _DATA_FOLDERS else None
            has_masks = layout != "folder" or any(_child(root, masks) for masks in mask_folders)
            if layout and has_masks:
                return root
    return None


def unlabelled_images(root: Path) -> list[Path]:
    """The images in and below `root`. Of a data set only the training images: never its masks or its test images."""
    _check_folder(root)
    if _layout_of(root) not in (None, "folder"):
        return [sample.image for sample in open_data_set(root).split("train")]
    patterns = ("{split}/images", "images/{split}", "{split}")
    folders = [pattern.format(split=split) for pattern in patterns for split in ("train", "training")]
    found = (_child(root, folder) for folder in (*folders, "images"))
    if not (images := image_files(next((folder for folder in found if folder and folder.is_dir()), root))):
        raise InputError(f"{root} holds no images")
    return images


def numbered_class_names(classes: int) -> tuple[str, ...]:
    return tuple(f"class {number}" for number in range(classes))


def _check_folder(root: Path) -> None:
    if not root.is_dir():
        raise InputError(f"the data folder {root} {'is a file' if root.exists() else 'does not exist'}")


def _layout_of(root: Path) -> str | None:
    return next((name for name, (marks, _) in _LAYOUTS.items() if any(_child(root, mark) for mark in marks)), None)


def _with_held_out(samples: tuple[Sample, ...]) -> dict[str, tuple[Sample, ...]]:
    """A tenth for validation, chosen by file name so that every run and seed agrees."""
    shuffled = sorted(samples, key=lambda sample: zlib.crc32(bytes(Path(sample.image.stem))))
    held_out = {sample.image for sample in shuffled[::-1][: max(1, len(samples) // _HELD_OUT_SHARE)]}
    return {
        "train": tuple(sample for sample in samples if sample.image not in held_out),
        "val": tuple(sample for sample in samples if sample.image in held_out),
    }


def _child(folder: Path, relative: str) -> Path | None:
    """`folder/relative` in any letter case, if it exists."""
    return next(folder.glob("".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else c for c in relative)), None)


def _paired(
    root: Path, images: str, masks: str, labels: Mapping[int, int], image_end: str = "", mask_end: str = ""
) -> tuple[Sample, ...]:
    """Each image of the folder `images` with the mask of the same name, up to the ends of their stems."""
    masks_by_name = _files_by_name(_child(root, masks), mask_end)
    images_by_name = _files_by_name(_child(root, images), image_end)
    if missing := [name for name in images_by_name if name not in masks_by_name]:
        others = f", nor have {len(missing) - 1} more images" if len(missing) > 1 else ""
        raise InputError(f"{images_by_name[missing[0]]} has no mask in {root / masks}{others}")
    if unused := [path for name, path in masks_by_name.items() if name not in images_by_name]:
        raise InputError(f"the mask {unused[0]} has no image in {root / images}")
    return tuple(Sample(image, masks_by_name[name], labels) for name, image in images_by_name.items())


def _files_by_name(folder: Path | None, stem_end: str) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in image_files(folder) if folder else ():
        name = path.relative_to(folder or "").with_suffix("").as_posix().lower()
        if name.endswith(stem_end.lower()) and files.setdefault(name.removesuffix(stem_end.lower()), path) != path:
            raise InputError(f"{path} and {files[name.removesuffix(stem_end.lower())]} have the same name; remove one")
    return files


def _numbered(classes: int, ignored: Iterable[int] = ()) -> dict[int, int]:
    return {number: number for number in range(classes)} | dict.fromkeys([*ignored, IGNORED], IGNORED)


def _cityscapes(root: Path, classes: int | None) -> _Found:
    # The published test masks hold no labels.
    ends = ("_leftImg8bit", "_gtFine_labelIds")
    return CITYSCAPES_CLASSES, {
        split: _paired(root, f"leftImg8bit/{split}", f"gtFine/{split}", _CITYSCAPES_LABELS, *ends)
        for split in ("train", "val")
    }


def _camvid(root: Path, classes: int | None) -> _Found:
    labels = _numbered(len(CAMVID_CLASSES), ignored=[len(CAMVID_CLASSES)])
    return CAMVID_CLASSES, {split: _paired(root, split, f"{split}annot", labels) for split in SPLITS}


def _kitti(root: Path, classes: int | None) -> _Found:
    return CITYSCAPES_CLASSES, {"train": _paired(root, "training/image_2", "training/semantic", _CITYSCAPES_LABELS)}


def _wilddash(root: Path, classes: int | None) -> _Found:
    """COCO panoptic files whose categories extend the Cityscapes ids. The added ones are ignored."""
    index = _child(root, "panoptic.json") or root
    try:
        labels_by_stem = {
            Path(entry["file_name"]).stem: {0: IGNORED}
            | {
                segment["id"]: _CITYSCAPES_LABELS.get(segment["category_id"], IGNORED)
                for segment in entry["segments_info"]
                if 0 <= segment["id"] < 2**24
            }
            for entry in json.loads(read_text(index))["annotations"]
        }
    except (json.JSONDecodeError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{index} is not a COCO panoptic file: {error!r}") from None
    pairs = _paired(root, "images", "panoptic", {})
    if unlisted := [pair.mask for pair in pairs if pair.mask.stem not in labels_by_stem]:
        raise InputError(f"the mask {unlisted[0]} is not listed in {index}")
    samples = tuple(Sample(pair.image, pair.mask, labels_by_stem[pair.mask.stem], panoptic=True) for pair in pairs)
    return CITYSCAPES_CLASSES, {"train": samples}


def _folder(root: Path, classes: int | None) -> _Found:
    if listing := _child(root, "classes.txt"):
        names = tuple(line.strip() for line in read_text(listing).splitlines() if line.strip())
    elif classes:
        names = numbered_class_names(min(classes, MAX_CLASSES + 1))
    else:
        raise InputError(f"name the classes in {root / 'classes.txt'}, one a line, or count them with --classes")
    if not 2 <= len(names) <= MAX_CLASSES:
        source = f"{listing} must name, one a line," if listing else "a data set must have"
        raise InputError(f"{source} from 2 to {MAX_CLASSES} classes, the background included")
    labels = _numbered(len(names))
    for pattern in ("{split}/{kind}", "{kind}/{split}"):
        if folders := _split_folders(root, pattern):
            return names, {split: _paired(root, images, masks, labels) for split, (images, masks) in folders.items()}
    return names, {"train": _paired(root, "images", "masks", labels)}


def _split_folders(root: Path, pattern: str) -> dict[str, list[str]]:
    """Each split's folders of images and of masks. Test images that have no folder of masks are left out."""
    folders: dict[str, list[str]] = {}
    for spelling, split in _SPLIT_SPELLINGS.items():
        images, masks = (pattern.format(split=spelling, kind=kind) for kind in ("images", "masks"))
        if _child(root, images) and (split != "test" or _child(root, masks)):
            if split in folders:
                raise InputError(f"{root} holds both {folders[split][0]} and {images}; keep one")
            folders[split] = [images, masks]
    return folders


# The first layout with one of its marks under the root wins.
_LAYOUTS: Mapping[str, tuple[tuple[str, ...], Callable[[Path, int | None], _Found]]] = {
    "Cityscapes": (("leftImg8bit",), _cityscapes),
    "CamVid": (tuple(f"{split}annot" for split in SPLITS), _camvid),
    "KITTI": (("training/image_2",), _kitti),
    "WildDash2": (("panoptic.json",), _wilddash),
    "folder": (("images", *(f"{split}/images" for split in _SPLIT_SPELLINGS)), _folder),
}
