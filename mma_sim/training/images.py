"""Image files as tensors, and the normalisation that a trained network expects."""

from collections.abc import Iterator
from contextlib import contextmanager
from glob import iglob
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor
from torchvision.transforms.v2 import functional

from mma_sim.errors import InputError
from mma_sim.parsing import Size

JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif")
IMAGE_SUFFIXES = (".png", *JPEG_SUFFIXES, ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm")
IGNORED = 255  # the label of pixels that count in neither the loss nor the scores
MAX_PIXELS = 2**26
UPRIGHT = 1  # the EXIF orientation of pixels that are stored as they are shown

Colour = tuple[int, int, int]

_SIZE_MULTIPLE = 8
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Normalization(NamedTuple):
    """A network's input is (RGB / 255 - mean) / std."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


# torchvision's convention, so that a user's pretrained backbone works unchanged. Version 1 checkpoints depend on it.
IMAGENET = Normalization(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


def image_files(folder: Path, *, below: bool = True) -> list[Path]:
    """The images in `folder`, and with `below` in its subfolders too, sorted."""
    return sorted(_found_images(folder, below))


def holds_images(folder: Path) -> bool:
    return any(_found_images(folder, below=True))


def is_prediction(path: Path) -> bool:
    """Whether it is named as the pictures that `predict` draws are."""
    return path.name.endswith(("_overlay.png", "_labels.png"))


def read_image(path: Path) -> Tensor:
    """3 x height x width bytes, RGB, upright."""
    return read_tagged_image(path)[0]


def read_tagged_image(path: Path) -> tuple[Tensor, int]:
    """What `read_image` gives, and the EXIF orientation that turned it upright."""
    with opened_image(path) as stored:
        if stored.mode.startswith(("I", "F")):
            raise InputError(f"{path} has more than 8 bits a channel; convert it to an 8-bit image")
        image, orientation = upright_image(stored)
        image.info.pop("transparency", None)
        pixels = np.array(image if image.mode == "RGB" else image.convert("RGB"))
    return torch.from_numpy(pixels).permute(2, 0, 1), orientation


def upright_image(image: Image.Image) -> tuple[Image.Image, int]:
    """A freshly opened image as a viewer shows it, and its EXIF orientation."""
    orientation = _orientation(image)
    image.load()
    still_to_do = _orientation(image)  # Pillow turns a TIFF as it loads it
    return (image if still_to_do == UPRIGHT else image.transpose(_TURNS[still_to_do])), orientation


def turned(labels: np.ndarray, orientation: int) -> np.ndarray:
    """`labels` as a viewer would show them with that EXIF orientation."""
    return np.array(Image.fromarray(labels).transpose(_TURNS[orientation]))


def size_of(image: Tensor) -> Size:
    return Size(image.shape[-1], image.shape[-2])


def rounded_size(width: float, height: float) -> Size:
    """The nearest size whose dimensions are multiples of 8, which a network's strides divide."""
    return Size(*(_SIZE_MULTIPLE * max(1, round(length / _SIZE_MULTIPLE)) for length in (width, height)))


def resize_image(image: Tensor, size: Size) -> Tensor:
    return functional.resize(image, [size.height, size.width], antialias=True)


def resize_mask(mask: Tensor, size: Size) -> Tensor:
    return functional.resize(mask[None], [size.height, size.width], functional.InterpolationMode.NEAREST_EXACT)[0]


def normalized(images: Tensor, normalization: Normalization = IMAGENET) -> Tensor:
    """A batch of RGB bytes as a network's input."""
    # Channel by channel with plain numbers: a tensor of means would be a copy from the host, which stalls a GPU.
    channels = zip(images.unbind(1), normalization.mean, normalization.std, strict=True)
    return torch.stack([(channel / 255 - mean) / std for channel, mean, std in channels], dim=-1).permute(0, 3, 1, 2)


@contextmanager
def opened_image(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(f"{path} is {image.width}x{image.height}, over the limit of {MAX_PIXELS:,} pixels")
            yield image
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {getattr(error, 'strerror', None) or error}") from None


def _found_images(folder: Path, below: bool) -> Iterator[Path]:
    """`iglob` follows links, and skips hidden files such as `._name.png`."""
    names = iglob("**/*" if below else "*", root_dir=folder, recursive=True)  # noqa: PTH207
    return (folder / name for name in names if name.lower().endswith(IMAGE_SUFFIXES))


def _orientation(image: Image.Image) -> int:
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return orientation if orientation in _TURNS else UPRIGHT
