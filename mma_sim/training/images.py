"""Image and mask files as tensors, and the normalisation that a trained network expects."""

from collections.abc import Iterator
from contextlib import contextmanager
from glob import glob
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torchvision.transforms.v2 import functional

from mma_sim.errors import InputError
from mma_sim.parsing import Size

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm")
IGNORED = 255  # the label of pixels that count in neither the loss nor the scores
MAX_PIXELS = 2**26

_SIDE_MULTIPLE = 8


class Normalization(NamedTuple):
    """A network's input is (RGB / 255 - mean) / std."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


# torchvision's convention, so that a user's pretrained backbone works unchanged. Version 1 checkpoints depend on it.
IMAGENET = Normalization(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


def image_files(folder: Path) -> list[Path]:
    """The images in and below `folder`, sorted. `glob` follows links, and skips hidden files such as `._name.png`."""
    paths = (folder / name for name in glob("**/*", root_dir=folder, recursive=True))  # noqa: PTH207
    return sorted(path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES)


def read_image(path: Path) -> Tensor:
    """3 x height x width bytes, RGB, upright."""
    with opened_image(path) as image:
        if image.mode.startswith(("I", "F")):
            raise InputError(f"{path} has more than 8 bits a channel; convert it to an 8-bit image")
        return torch.from_numpy(np.array(ImageOps.exif_transpose(image).convert("RGB"))).permute(2, 0, 1)


def read_mask(path: Path) -> np.ndarray:
    """A mask's numbers, height x width: grey levels, or the indexes of a palette image."""
    with opened_image(path) as image:
        if image.format == "JPEG":
            raise InputError(f"the mask {path} is a JPEG, which changes class numbers; export the masks as PNG")
        values = np.asarray(image.convert("RGB") if len(image.getbands()) > 1 else image)
    if values.ndim == 3:
        if (values != values[..., :1]).any():
            raise InputError(f"the mask {path} holds colours; each pixel must be a class number (grey or palette PNG)")
        values = values[..., 0]
    if values.dtype.kind == "f" and (values != values.round()).any():
        raise InputError(f"the mask {path} holds fractions; each pixel must be a class number")
    return values.astype(np.int32)


def size_of(image: Tensor) -> Size:
    return Size(image.shape[-1], image.shape[-2])


def rounded_size(width: float, height: float) -> Size:
    """The nearest size whose sides are multiples of 8, which a network's strides divide."""
    return Size(*(_SIDE_MULTIPLE * max(1, round(side / _SIDE_MULTIPLE)) for side in (width, height)))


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
