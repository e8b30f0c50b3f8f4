"""Where a data set of the user's own keeps its images and masks, under the names that people give such folders."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from mma_sim.errors import InputError
from mma_sim.training.images import holds_images, image_files
from mma_sim.training.pairing import masks_among, masks_named_as_jpegs

# Names are compared in lower case, without spaces, hyphens and underscores.
_SPLITS = {
    "train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val",
    "test": "test", "testing": "test",
}  # fmt: skip
_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "imgdir", "jpegimages", "photos", "pictures", "frames", "rgb")
_MASK_FOLDERS = (
    "masks", "mask", "labels", "label", "annotations", "annotation", "annot", "anns", "ann", "anndir", "gt", "gts",
    "groundtruth", "seg", "segs", "segmentation", "segmentations", "segmentationclass", "targets",
    "segmasks", "segmentationmasks", "semanticmasks", "labelmasks", "gtmasks",
)  # fmt: skip
_PUBLISHED_IMAGE_FOLDERS = ("leftimg8bit", "image2")
_OTHER_LABEL_FOLDERS = ("gtfine", "gtcoarse", "panoptic", "semantic", "semanticrgb", "instance", "segmentationobject")


class SplitFolders(NamedTuple):
    images: Path
    masks: Path | None  # None if the masks are among the images, or there are none


def child(folder: Path, relative: str) -> Path | None:
    """`folder/relative` in any letter case, if it exists."""
    pattern = "".join(f"[{letter.lower()}{letter.upper()}]" if letter.isalpha() else letter for letter in relative)
    return min(folder.glob(pattern), key=lambda path: (not path.match(relative), path), default=None)


def split_folders(root: Path) -> dict[str, SplitFolders]:
    """The folders of each split that has images. A data set without splits is all `train`."""
    images, masks = _subfolder(root, _IMAGE_FOLDERS), _subfolder(root, _MASK_FOLDERS)
    splits = {}
    for split in dict.fromkeys(_SPLITS.values()):
        spellings = [spelling for spelling, meaning in _SPLITS.items() if meaning == split]
        found = _folders_of_split(root, spellings, images, masks)
        if len(found) > 1:
            first, second = (each.images.relative_to(root) for each in found[:2])
            raise InputError(f"{root} holds both {first} and {second}; keep one")
        if found:
            splits[split] = found[0]
    if images and not any(each.images.is_relative_to(images) for each in splits.values()):
        splits.setdefault("train", SplitFolders(images, masks))
    elif not splits and image_files(root, below=False):
        splits["train"] = SplitFolders(root, masks)
    return splits


def split_files(root: Path, folders: SplitFolders) -> tuple[list[Path], list[Path]]:
    """A split's images and its masks. Of the top folder only its own files count, since it may hold anything."""
    files = image_files(folders.images, below=folders.images != root)
    masks = image_files(folders.masks) if folders.masks else masks_among(files) or masks_named_as_jpegs(files)
    return sorted(set(files) - set(masks)), masks


def photographs(folder: Path) -> list[Path]:
    """The images in and below `folder`, without the masks that go with them."""
    files = image_files(folder)
    inner = {parent for path in {path.parent for path in files} for parent in (path, *path.parents)}
    mask_folders = {each for each in inner if folder in each.parents and _is_beside_its_images(each)}
    files = [path for path in files if mask_folders.isdisjoint(path.parents)] if mask_folders else files
    return sorted(set(files) - set(masks_among(files) or masks_named_as_jpegs(files)))


def is_data_folder_name(name: str) -> bool:
    """Whether a data set would read a folder of this name in its top folder."""
    return _kind(name) in ("", *_IMAGE_FOLDERS, *_MASK_FOLDERS, *_PUBLISHED_IMAGE_FOLDERS, *_OTHER_LABEL_FOLDERS)


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.casefold())


def _kind(name: str) -> str:
    """What a folder holds, by its name without any split: `masks` for `Train_Masks`."""
    splits = "|".join(sorted(_SPLITS, key=len, reverse=True))
    return re.sub(f"^({splits})|({splits})$", "", _plain(name))


def _subfolders(parent: Path, names: Collection[str]) -> list[Path]:
    """Only those with images count: `labels` may hold a detector's text files."""
    return sorted(path for path in parent.glob("*/") if _plain(path.name) in names and holds_images(path))


def _subfolder(parent: Path, names: Iterable[str]) -> Path | None:
    """The subfolder with one of `names`. The first name is the documented one, and goes before the others."""
    usual, *others = names
    found = _subfolders(parent, [usual]) or _subfolders(parent, others)
    if len(found) > 1:
        raise InputError(f"{parent} holds both {found[0].name} and {found[1].name}; keep one")
    return found[0] if found else None


def _folders_of_split(root: Path, spellings: list[str], images: Path | None, masks: Path | None) -> list[SplitFolders]:
    """Each place with the split's images: `train/images`, `images/train`, `train_images` or `train` itself."""

    def named_for_split(kinds: Iterable[str]) -> list[str]:
        return [name for kind in kinds for split in spellings for name in (split + kind, kind + split)]

    masks_beside = _subfolder(root, named_for_split(_MASK_FOLDERS))
    masks_below = _subfolder(masks, spellings) if masks else None
    found = [SplitFolders(each, masks_beside) for each in _subfolders(root, named_for_split(_IMAGE_FOLDERS))]
    found += [SplitFolders(each, masks_below) for each in (_subfolders(images, spellings) if images else ())]
    bare = []
    for folder in _subfolders(root, spellings):
        own_images, own_masks = _subfolder(folder, _IMAGE_FOLDERS), _subfolder(folder, _MASK_FOLDERS)
        if own_images:
            found.append(SplitFolders(own_images, own_masks))
        elif not own_masks or image_files(folder, below=False):
            its_masks = own_masks or masks_beside or masks_below
            # Beside images/ and masks/, a folder that is only called `train` may be a run's, with its plot.
            if its_masks or not (images and masks):
                bare.append(SplitFolders(folder, its_masks))
    return found or bare


def _is_beside_its_images(folder: Path) -> bool:
    """Whether it is a folder of masks. A classifier's data may have a class called `mask` or `label`."""
    if _kind(folder.name) not in (*_MASK_FOLDERS, *_OTHER_LABEL_FOLDERS):
        return False
    image_kinds = ("", *_IMAGE_FOLDERS, *_PUBLISHED_IMAGE_FOLDERS)
    has_image_folder = any(_kind(path.name) in image_kinds for path in folder.parent.glob("*/"))
    return has_image_folder or bool(image_files(folder.parent, below=False))
