"""What the rows of a yaml can say about each kind of Ultralytics layer. Kinds go by their class's name."""

from typing import Any

from torch import nn

# The kinds that take any number of input channels, each with the block whose width the row's first argument sets.
OUTPUT_BLOCKS = {"Conv": "", "C2f": "cv2", "C3k2": "cv2", "C3": "cv3", "SPPF": "cv2"}
# The kinds that concatenate two halves and each block's output, and that take any number of blocks.
STAGES = ("C2f", "C3k2")
# The kinds that have no weights, and pass their channels on.
PASSING = ("Upsample", "Concat", "MaxPool2d")


def kind_of_layer(layer: nn.Module) -> str:
    return type(layer).__name__


def output_conv(layer: nn.Module) -> Any:
    """The convolution whose width is the row's, or None if the row's width cannot be chosen freely."""
    block = OUTPUT_BLOCKS.get(kind_of_layer(layer))
    return None if block is None or has_shortcut(layer) else layer.get_submodule(block).conv


def has_shortcut(layer: nn.Module) -> bool:
    return bool(getattr(layer, "add", False))


def activations(model: nn.Module) -> dict[str, nn.Module]:
    """By path, those that the yaml's one `activation` sets."""
    found = {f"{path}.act": block.get_submodule("act") for path, block in model.named_modules() if is_conv_block(block)}
    return {path: act for path, act in found.items() if not isinstance(act, nn.Identity)}


def is_conv_block(module: nn.Module) -> bool:
    """Whether it is a Conv, or derived from one. Other classes have a default activation that no yaml reaches."""
    owner = next((each for each in type(module).__mro__ if "default_act" in vars(each)), None)
    return owner is not None and owner.__name__ == "Conv"
