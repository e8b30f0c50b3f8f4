"""A data set and a network small enough to learn in a second."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from mma_sim.training.checkpoints import read_checkpoint

CLASS_NAMES = ("ground", "red", "blue")
COLOURS = np.array([(90, 110, 90), (220, 40, 40), (40, 60, 220)])

NETWORK = """
from torch import nn

def build(width=8, depth=1, classes=3):
    def layer(channels, stride):
        return nn.Conv2d(channels, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()

    deeper = [part for _ in range(depth - 1) for part in layer(width, 1)]
    return nn.Sequential(*layer(3, 2), *deeper, nn.Dropout(0.1), nn.Conv2d(width, classes, 1))
"""

# One that adapting changes: its activations do not fuse, and its DSC is too narrow to pay.
SLOW_NETWORK = """
from torch import nn

def build(classes=3):
    stem = nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.PReLU(8)
    dsc = nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.SiLU()
    return nn.Sequential(*stem, *dsc, nn.Conv2d(8, classes, 1))
"""

RECIPE = """
epochs = 6
batch_size = 4
optimizer = "adamw"
learning_rate = 0.05
class_weight_offset = 1.1
scales = [0.75, 1, 1.5]
flip = true
color_jitter = 0.2
lighting_noise = 0.1
"""


def scene(seed, width=32, height=24):
    """A red and a blue rectangle on noisy ground, and their mask."""
    random = np.random.default_rng(seed)
    mask = np.zeros((height, width), np.uint8)
    for label in (1, 2):
        top, left = random.integers(height // 2), random.integers(width // 2)
        mask[top : top + height // 2, left : left + width * 3 // 8] = label
    return (COLOURS[mask] + random.integers(-20, 20, (height, width, 3))).astype(np.uint8), mask


def save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(values, np.uint8)).save(path)


def write_folder(root, counts=(("train", 16), ("val", 4), ("test", 3))):
    for position, (split, count) in enumerate(counts):
        for number in range(count):
            image, mask = scene(100 * position + number)
            save(root / split / "images" / f"{number}.png", image)
            save(root / split / "masks" / f"{number}.png", mask)
    (root / "classes.txt").write_text("\n".join(CLASS_NAMES))
    return root


class Stop(Exception):
    pass


def stop(history):
    raise Stop


def assert_same_run(first, second):
    for name in ("best.pt", "last.pt"):
        one, other = read_checkpoint(Path(first, name)), read_checkpoint(Path(second, name))
        assert one.epoch == other.epoch
        torch.testing.assert_close(one.weights, other.weights, rtol=0, atol=0)
