"""The network that a run starts from: fresh weights, a pretrained encoder's, or those of a checkpoint."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from mma_sim.designs import DESIGN_NAMES
from mma_sim.designs.ladder import Ladder
from mma_sim.designs.timm_models import timm_normalization
from mma_sim.errors import InputError
from mma_sim.files import PathLike
from mma_sim.models import design_name, names_checkpoint
from mma_sim.training.checkpoints import (
    Checkpoint,
    checkpoint_path,
    checksum,
    load_weights,
    read_checkpoint,
)
from mma_sim.training.images import IMAGENET, Normalization
from mma_sim.training.layouts import DataSet
from mma_sim.training.networks import stored_options

_LOG = logging.getLogger(__name__)


@dataclass(frozen=True)
class StartingWeights:
    """The checkpoint given as `--init`."""

    path: Path
    checkpoint: Checkpoint
    checksum: str

    def model(self, given: str) -> str:
        """What builds the network, if MODEL is `given`. Only a function that the user names is run."""
        stored = self.checkpoint.model
        if stored in DESIGN_NAMES:
            if not names_checkpoint(given) and design_name(given) != stored:
                raise InputError(f"{self.path} holds the built-in {stored}, so it cannot start {given}")
            return stored
        if names_checkpoint(given) or design_name(given):
            raise InputError(
                f"{self.path} holds the weights of '{stored}', and a checkpoint never runs code by itself; "
                f"name that function, as in: mmasim train FILE.py:FUNCTION --init {self.path}"
            )
        return given

    def options(self, model: str, given: Mapping[str, object], classes: int) -> dict[str, Any]:
        """The checkpoint's options, with the data's number of classes. Those `given` may repeat them."""
        stored = self.checkpoint.options
        wanted = stored_options(
            model, {**stored, **({"classes": classes} if "classes" in stored else {}), **given}, classes
        )
        new_class_count = (str(len(self.checkpoint.class_names)), str(classes))
        for key, value in stored.items():
            if str(value) != str(wanted[key]) and (str(value), str(wanted[key])) != new_class_count:
                raise InputError(
                    f"{self.path} was trained with {key}={value}, not {wanted[key]}; leave that option out"
                )
        return wanted

    def load_into(self, network: nn.Module, data_set: DataSet) -> None:
        """Load every weight, but for a classifier that has another number of classes."""
        stored, fresh = self.checkpoint.weights, network.state_dict()
        old_classes, new_classes = len(self.checkpoint.class_names), len(data_set.class_names)
        resized = [key for key in fresh if _differs_in_classes(stored.get(key), fresh[key], old_classes, new_classes)]
        load_weights(network, stored | {key: fresh[key] for key in resized}, self.path)
        if old_classes == new_classes:
            if difference := data_set.class_difference(self.checkpoint.class_names, str(self.path)):
                _LOG.warning("The classifier keeps its weights, though %s.", difference)
            return
        counts = f"{self.path} has {old_classes} classes and the data has {new_classes}"
        if not resized:
            raise InputError(f"{counts}; give your function the new number, as with --classes {new_classes}")
        layers = ", ".join(dict.fromkeys(f"'{key.rpartition('.')[0] or key}'" for key in resized))
        _LOG.warning("%s, so the classifier (%s) starts from fresh weights.", counts, layers)


def read_start(model: str, init: PathLike | None) -> StartingWeights | None:
    """The checkpoint that `init` or else `model` names, if either does."""
    if init is None and not names_checkpoint(model):
        return None
    path = checkpoint_path(model if init is None else init)
    start = StartingWeights(path, read_checkpoint(path), checksum(path))
    if names_checkpoint(model) and checkpoint_path(model).resolve() != path.resolve():
        raise InputError(f"{model} and --init {init} are two checkpoints to start from; give one")
    return start


def load_pretrained(network: nn.Module) -> None:
    """Give a fresh network's encoder its published weights, if its options ask for them."""
    if isinstance(network, Ladder) and network.options.has_pretrained_encoder:
        network.load_pretrained_encoder()


def normalization_for(network: nn.Module) -> Normalization:
    """For a fresh network: that of its timm encoder, and otherwise ImageNet's."""
    found = timm_normalization(network.encoder) if isinstance(network, Ladder) else None
    return Normalization(*found) if found else IMAGENET


def _differs_in_classes(stored: object, fresh: object, old_classes: int, new_classes: int) -> bool:
    if not (isinstance(stored, Tensor) and isinstance(fresh, Tensor) and stored.dim() == fresh.dim()):
        return False
    differences = {(old, new) for old, new in zip(stored.shape, fresh.shape, strict=True) if old != new}
    return differences == {(old_classes, new_classes)}
