"""Which mask belongs to which image, by their names."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mma_sim.errors import InputError
from mma_sim.training.images import IMAGE_SUFFIXES, JPEG_SUFFIXES

_MASK_WORDS = frozenset(
    {
        "mask",
        "masks",
        "label",
        "labels",
        "gt",
        "seg",
        "segmentation",
        "annotation",
        "annot",
        "ann",
        "gtfine",
        "labelids",
    }
)
_IMAGE_WORDS = frozenset({"image", "images", "img", "rgb", "photo", "frame", "sat", "raw", "input", "leftimg8bit"})
_EXTENSIONS = re.compile(f"(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})+$")
_WORD = re.compile(r"leftimg8bit|\d+|[^\W\d_]+")
_ROLE_WORDS = _MASK_WORDS | _IMAGE_WORDS | {suffix[1:] for suffix in IMAGE_SUFFIXES}

_Naming = Callable[[str], str]


def paired_files(
    image_folder: Path, images: Sequence[Path], mask_folder: Path, masks: Sequence[Path]
) -> list[tuple[Path, Path]]:
    """Each image with its mask. One rule must pair them all, and leave none over."""
    image_names = {path: _name(path, image_folder) for path in images}
    mask_names = {path: _name(path, mask_folder) for path in masks}
    attempts = []
    for image_naming, mask_naming in _namings(list(image_names.values()), list(mask_names.values())):
        by_image, by_mask = _grouped(image_names, image_naming), _grouped(mask_names, mask_naming)
        if by_image.keys() == by_mask.keys() and len(by_image) == len(images) == len(masks):
            return [(image, by_mask[name][0]) for name, (image,) in by_image.items()]
        attempts.append((by_image, by_mask))
    by_image, by_mask = max(attempts, key=lambda attempt: len(attempt[0].keys() & attempt[1].keys()))
    if twins := next((paths for paths in (*by_image.values(), *by_mask.values()) if len(paths) > 1), None):
        raise InputError(f"{twins[1]} and {twins[0]} have the same name; remove one")
    if missing := [paths[0] for name, paths in by_image.items() if name not in by_mask]:
        others = f", nor have {len(missing) - 1} more images" if len(missing) > 1 else ""
        raise InputError(f"{missing[0]} has no mask in {mask_folder}{others}")
    unused = next(paths[0] for name, paths in by_mask.items() if name not in by_image)
    raise InputError(f"the mask {unused} has no image in {image_folder}")


def masks_among(files: Sequence[Path]) -> list[Path]:
    """Those that are named as the mask of another file in their folder, as `7_mask.png` is beside `7.jpg`."""
    names = {path: _name(path, path.parent) for path in files}
    candidates = {
        path: (path.parent, _without_role(name))
        for path, name in names.items()
        if path.suffix.lower() not in JPEG_SUFFIXES and not _MASK_WORDS.isdisjoint(_WORD.findall(name))
    }
    if not candidates:
        return []
    images = {(path.parent, _without_role(name)) for path, name in names.items() if path not in candidates}
    return [path for path, image in candidates.items() if image in images]


def masks_named_as_jpegs(files: Sequence[Path]) -> list[Path]:
    """Those that are no JPEG, if each has the name of one in its folder, as `7.png` is beside `7.jpg`."""
    jpegs = {(path.parent, _name(path, path.parent)) for path in files if path.suffix.lower() in JPEG_SUFFIXES}
    others = [path for path in files if path.suffix.lower() not in JPEG_SUFFIXES]
    return others if all((path.parent, _name(path, path.parent)) in jpegs for path in others) else []


def _name(path: Path, folder: Path) -> str:
    """The path below `folder`, in lower case and without extensions. macOS stores an accent apart from its letter."""
    return _EXTENSIONS.sub("", unicodedata.normalize("NFC", "/".join(path.parts[len(folder.parts) :])).casefold())


def _without_role(name: str) -> str:
    """`7` for `img_7`, `7-mask` and `7.jpg_label`."""
    return " ".join(word for word in _WORD.findall(name) if word not in _ROLE_WORDS)


def _namings(image_names: Sequence[str], mask_names: Sequence[str]) -> Iterator[tuple[_Naming, _Naming]]:
    """Ways to give an image and its mask one name, the strictest first."""
    yield str, str
    yield _without_role, _without_role
    # Any other text that all masks add to their images' names, such as CamVid's `_L`.
    mask_name = mask_names[0].rpartition("/")[2] if mask_names else ""
    for image_name in dict.fromkeys(name.rpartition("/")[2] for name in image_names):
        prefix, found, suffix = mask_name.partition(image_name) if image_name else ("", "", "")
        cuts_a_number = any(re.fullmatch(r"\d\d", seam) for seam in (prefix[-1:] + found[:1], found[-1:] + suffix[:1]))
        if found and not cuts_a_number:
            yield str, _without_ends(prefix, suffix)
    # An ending that all images share, as in `21_training` and `21_manual1`. A mask's own number may be another frame's.
    mask_ending = _shared_ending(mask_names)
    if len(image_names) > 1 and not mask_ending[1:].isdecimal():
        yield _without_ends("", _shared_ending(image_names)), _without_ends("", mask_ending)


def _shared_ending(names: Sequence[str]) -> str:
    """The last word with its separator, if every name has the same."""
    endings = {match[0] if (match := re.search(r"[-_. ][^-_. /]+$", name)) else "" for name in names}
    return endings.pop() if len(endings) == 1 else ""


def _without_ends(prefix: str, suffix: str) -> _Naming:
    pattern = re.compile(f"(.*/|){re.escape(prefix)}([^/]*){re.escape(suffix)}", re.DOTALL)
    return lambda name: "".join(match.groups()) if (match := pattern.fullmatch(name)) else f"/{name}"


def _grouped(names: dict[Path, str], naming: _Naming) -> dict[str, list[Path]]:
    groups: dict[str, list[Path]] = {}
    for path, name in names.items():
        groups.setdefault(naming(name), []).append(path)
    return groups
