"""Where each published data set keeps its images and masks, and what its labels mean."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from torchvision.datasets import Cityscapes

from mma_sim.errors import InputError
from mma_sim.files import read_text
from mma_sim.training.class_lines import read_class_lines
from mma_sim.training.class_lists import ClassList, classes_in_order
from mma_sim.training.data_folders import child
from mma_sim.training.images import IGNORED, image_files
from mma_sim.training.mask_labels import MaskEncoding
from mma_sim.training.pairing import paired_files
from mma_sim.training.samples import Sample

SPLITS = ("train", "val", "test")
CITYSCAPES_CLASSES = tuple(label.name for label in Cityscapes.classes if not label.ignore_in_eval)
CAMVID_CLASSES = (
    "sky", "building", "pole", "road", "pavement", "tree", "sign", "fence", "car", "pedestrian", "bicyclist"
)  # fmt: skip

Splits = dict[str, tuple[Sample, ...]]

_CITYSCAPES = ClassList(
    CITYSCAPES_CLASSES,
    {label.id: IGNORED if label.ignore_in_eval else label.train_id for label in Cityscapes.classes if label.id >= 0},
)
_CAMVID = classes_in_order(CAMVID_CLASSES, ignored=[len(CAMVID_CLASSES)])
# WildDash2's own policy for the categories that it adds to Cityscapes' ids. The rest are ignored.
_WILDDASH_CATEGORIES = {
    "road": (38, 41, 43, 61, 64, 70, 74, 75, 76, 79),
    "sidewalk": (52, 65, 77, 80),
    "wall": (56,),
    "pole": (45, 46),
    "terrain": (78,),
    "rider": (47, 48, 49),
    "car": (35,),
    "truck": (34,),
    "motorcycle": (58,),
}
_WILDDASH_LABELS = dict(_CITYSCAPES.labels_by_number) | {
    category: CITYSCAPES_CLASSES.index(name)
    for name, categories in _WILDDASH_CATEGORIES.items()
    for category in categories
}


class PublishedLayout(NamedTuple):
    name: str
    marks: tuple[str, ...]  # paths under the top folder, any of which shows the layout
    classes: ClassList
    splits: Callable[[Path], Splits]


def published_layout(root: Path) -> PublishedLayout | None:
    return next((layout for layout in _LAYOUTS if any(child(root, mark) for mark in layout.marks)), None)


def uses_published_classes(root: Path, layout: PublishedLayout) -> bool:
    """False for the user's own data in CamVid's folders, which a classes.txt of other names shows."""
    if not (path := child(root, "classes.txt")):
        return True
    published = layout.classes.names
    lines = sorted(read_class_lines(path), key=lambda line: line.number or 0)
    shared = [line for line in lines if line.name.casefold() in published]
    if 2 * len(shared) > len(published):
        order = [published.index(line.name.casefold()) for line in shared]
        lines = [line for line, label, wanted in zip(shared, order, sorted(order), strict=True) if label != wanted]
    elif layout.classes is _CAMVID:
        return False
    if lines:
        raise InputError(
            f"{path}, line {lines[0].line}: '{lines[0].name}' is out of place, since {root} has {layout.name}'s "
            "folders and so its classes. Remove the file, or keep your own data in images/ and masks/"
        )
    return True


def _paired(
    root: Path, images: str, masks: str, classes: ClassList, image_end: str = "", mask_end: str = ""
) -> tuple[Sample, ...]:
    """The samples in two folders. Only files whose stems have the given ends count."""
    image_folder, mask_folder = (child(root, name) or root / name for name in (images, masks))
    image_paths, mask_paths = (
        [path for path in image_files(folder) if path.stem.lower().endswith(end.lower())]
        for folder, end in ((image_folder, image_end), (mask_folder, mask_end))
    )
    pairs = paired_files(image_folder, image_paths, mask_folder, mask_paths)
    return tuple(Sample(image, mask, classes) for image, mask in pairs)


def _cityscapes(root: Path) -> Splits:
    # The published test masks hold no labels.
    ends = ("_leftImg8bit", "_gtFine_labelIds")
    return {
        split: _paired(root, f"leftImg8bit/{split}", f"gtFine/{split}", _CITYSCAPES, *ends)
        for split in ("train", "val")
    }


def _camvid(root: Path) -> Splits:
    return {split: _paired(root, split, f"{split}annot", _CAMVID) for split in SPLITS}


def _kitti(root: Path) -> Splits:
    return {"train": _paired(root, "training/image_2", "training/semantic", _CITYSCAPES)}


def _wilddash(root: Path) -> Splits:
    """COCO panoptic files: a mask's colours number its segments, and panoptic.json gives each a category."""
    index = child(root, "panoptic.json") or root
    try:
        annotations = json.loads(read_text(index))["annotations"]
        encodings = {Path(entry["file_name"]).stem: _segment_encoding(entry) for entry in annotations}
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{index} is not a COCO panoptic file: {error!r}") from None
    samples = _paired(root, "images", "panoptic", _CITYSCAPES)
    if unlisted := [sample.mask for sample in samples if sample.mask.stem not in encodings]:
        raise InputError(f"the mask {unlisted[0]} is not listed in {index}")
    return {"train": tuple(replace(sample, encoding=encodings[sample.mask.stem]) for sample in samples)}


def _segment_encoding(annotation: Mapping[str, Any]) -> MaskEncoding:
    """A segment's id is R + 256 G + 256^2 B."""
    segments = (segment for segment in annotation["segments_info"] if 0 <= segment["id"] < 2**24)
    labels = {0: IGNORED} | {each["id"]: _WILDDASH_LABELS.get(each["category_id"], IGNORED) for each in segments}
    by_colour = {tuple(number.to_bytes(3, "little")): label for number, label in labels.items()}
    return MaskEncoding("colour", by_colour, lacking="which is not among its segments in panoptic.json")


_LAYOUTS = (
    PublishedLayout("Cityscapes", ("leftImg8bit",), _CITYSCAPES, _cityscapes),
    PublishedLayout("CamVid", tuple(f"{split}annot" for split in SPLITS), _CAMVID, _camvid),
    PublishedLayout("KITTI", ("training/image_2",), _CITYSCAPES, _kitti),
    PublishedLayout("WildDash2", ("panoptic.json",), _CITYSCAPES, _wilddash),
)
