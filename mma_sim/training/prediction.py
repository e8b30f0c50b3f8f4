"""A checkpoint's labels, drawn in colour over images."""

import colorsys
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor
from torchvision.datasets import Cityscapes

from mma_sim.errors import InputError
from mma_sim.files import PathLike, atomic_output
from mma_sim.models import ModelKeywords, as_model_options
from mma_sim.parsing import InputShape
from mma_sim.training.checkpoints import load_to_run
from mma_sim.training.data_folders import photographs
from mma_sim.training.devices import inference_device
from mma_sim.training.failures import out_of_memory_worded, running_network
from mma_sim.training.images import Colour, is_prediction, normalized, opened_image, read_image, resize_image, size_of
from mma_sim.training.layouts import data_set_reading
from mma_sim.training.metrics import labels_from
from mma_sim.training.networks import check_network
from mma_sim.training.runs import make_folder

_CITYSCAPES_COLOURS = {label.name: label.color for label in Cityscapes.classes if not label.ignore_in_eval}
_CAMVID_NAMES = {
    "pavement": "sidewalk",
    "tree": "vegetation",
    "sign": "traffic sign",
    "pedestrian": "person",
    "bicyclist": "bicycle",
}
_GOLDEN_RATIO = 0.618034
_MARK = ("Software", "mmasim predict")


@dataclass(frozen=True)
class Prediction:
    overlays: tuple[Path, ...]
    class_names: tuple[str, ...]
    class_pixels: tuple[int, ...]

    def to_rows(self) -> list[dict[str, Any]]:
        """The legend: each class's colour, and its share of the pixels."""
        colours, total = class_colours(self.class_names), sum(self.class_pixels)
        return [
            {"label": label, "class": name, "colour": "#" + bytes(colour).hex(), "share": pixels / total}
            for label, (name, colour, pixels) in enumerate(
                zip(self.class_names, colours, self.class_pixels, strict=True)
            )
        ]


def predict(
    checkpoint: PathLike,
    images: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    opacity: float = 0.5,
    labels: bool = False,
    input_shape: InputShape | None = None,
    **keywords: Unpack[ModelKeywords],
) -> Prediction:
    """Write NAME_overlay.png into `out` for each image file or each image in a folder, at the image's own size.

    With `labels`, also write the class numbers as NAME_labels.png. The network runs at `size`: by default the size it
    was trained at. `function` is the `file.py:function` of the user's own module.
    """
    if not 0 <= opacity <= 1:
        raise InputError(f"the opacity must be from 0 to 1, not {opacity}")
    sources = [images] if isinstance(images, str | os.PathLike) else images
    trained, size = load_to_run(checkpoint, "resize", as_model_options(input_shape, **keywords))
    stems = _output_stems([Path(source) for source in sources], Path(out))
    classes = len(trained.class_names)
    check_network(trained.module, size, classes)
    device = inference_device()
    network, class_pixels = trained.module.to(device), torch.zeros(classes, dtype=torch.long)
    for stem, path in stems.items():
        image = read_image(path)
        with torch.no_grad(), out_of_memory_worded(f"--size, or the size of {path}"):
            with running_network(f"failed on {path}"):
                (scores,) = network(normalized(resize_image(image, size)[None].to(device), trained.normalization))
            found = labels_from(scores, size_of(image)).cpu()
        class_pixels += torch.bincount(found.flatten(), minlength=classes)
        coloured = _palette_image(found, class_colours(trained.class_names))
        photo = Image.fromarray(image.permute(1, 2, 0).numpy())
        _save(Image.blend(photo, coloured.convert("RGB"), opacity), _named(stem, "overlay"))
        if labels:
            _save(coloured, _named(stem, "labels"))
    overlays = tuple(_named(stem, "overlay") for stem in stems)
    return Prediction(overlays, trained.class_names, tuple(class_pixels.tolist()))


def class_colours(class_names: Sequence[str]) -> list[Colour]:
    """Cityscapes' colour for a class that it has, and otherwise hues that stay apart."""

    def by_number(number: int) -> Colour:
        red, green, blue = colorsys.hsv_to_rgb(number * _GOLDEN_RATIO % 1, 0.85, (1, 0.75)[number // 8 % 2])
        return round(255 * red), round(255 * green), round(255 * blue)

    names = [_CAMVID_NAMES.get(name.lower(), name.lower()) for name in class_names]
    return [_CITYSCAPES_COLOURS.get(name) or by_number(number) for number, name in enumerate(names)]


def _output_stems(sources: Sequence[Path], out: Path) -> dict[Path, Path]:
    """Each image by the start of its outputs' paths. Subfolders are kept, and masks and earlier outputs skipped."""
    stems: dict[Path, Path] = {}
    for source in sources:
        if not source.exists():
            raise InputError(f"there is no image or folder {source}")
        found = [path for path in photographs(source) if not is_prediction(path)] if source.is_dir() else [source]
        if not found:
            raise InputError(f"the folder {source} holds no images")
        for path in found:
            stem = (out / (path.relative_to(source) if source.is_dir() else path.name)).with_suffix("")
            if stems.setdefault(stem, path) != path:
                raise InputError(f"{stems[stem]} and {path} would both be drawn to {_named(stem, 'overlay')}")
    outputs = {_named(stem, kind).resolve() for stem in stems for kind in ("overlay", "labels")}
    if clash := next((path for path in stems.values() if path.resolve() in outputs), None):
        raise InputError(f"cannot write {clash}: it is an input; choose another --out")
    for folder in dict.fromkeys(stem.parent for stem in stems):
        if root := data_set_reading(folder):
            raise InputError(f"overlays in {folder} would become part of the data set in {root}; choose another --out")
    return stems


def _named(stem: Path, kind: str) -> Path:
    return stem.with_name(f"{stem.name}_{kind}.png")


def _palette_image(labels: Tensor, colours: Sequence[Colour]) -> Image.Image:
    image = Image.fromarray(labels.to(torch.uint8).numpy())
    image.putpalette([level for colour in colours for level in colour])
    return image


def _save(image: Image.Image, path: Path) -> None:
    """A file that this program did not write, such as a mask of the same name, is never replaced."""
    make_folder(path.parent)
    if path.exists() and not _was_drawn_here(path):
        raise InputError(f"{path} exists and was not drawn by mmasim predict; choose another --out")
    mark = PngInfo()
    mark.add_text(*_MARK)
    with atomic_output(path) as scratch:
        image.save(scratch, compress_level=1, pnginfo=mark)


def _was_drawn_here(path: Path) -> bool:
    with opened_image(path) as image:
        return _MARK in image.info.items()
