"""Checkpoints: plain values and tensors in a `.pt` file. Reading one never runs code from it."""

import io
import json
import pickle
import warnings
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mma_sim.designs import DESIGN_NAMES
from mma_sim.errors import InputError
from mma_sim.files import PathLike, atomic_output, check_format_version
from mma_sim.models import design_name
from mma_sim.parsing import Size, parse_size
from mma_sim.training.images import INPUT_MEAN, INPUT_STD
from mma_sim.training.networks import WithHead, build_network

FORMAT = "mmasim checkpoint"
FORMAT_VERSION = 1
BEST, LAST = "best.pt", "last.pt"

_STORED_KINDS = {
    "model": str,
    "options": dict,
    "changes": list,
    "size": list,
    "class_names": list,
    "epoch": int,
    "weights": dict,
    "run": dict,
}


@dataclass(frozen=True)
class Checkpoint:
    model: str  # a design's name, or the file.py:function that was trained (a reminder only: it is never run)
    options: dict[str, Any]
    changes: list[Any]  # what designs.adapt changed in the network before training
    size: Size
    class_names: tuple[str, ...]
    epoch: int
    weights: dict[str, Tensor]
    run: dict[str, Any]  # what resuming needs; empty in best.pt


@dataclass(frozen=True)
class TrainedModel:
    """A checkpoint's network in eval mode. It takes `normalized` RGB images of `size`."""

    module: WithHead
    size: Size
    class_names: tuple[str, ...]
    model: str
    options: Mapping[str, Any]
    path: Path

    @property
    def metadata(self) -> dict[str, str]:
        """What someone who has only the exported file needs to know."""
        return {
            "class_names": json.dumps(self.class_names),
            "input": f"(RGB / 255 - {list(INPUT_MEAN)}) / {list(INPUT_STD)}",
        }


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Replace `path` in one step, so that a kill leaves the old file or the new one."""
    content = {**vars(checkpoint), "size": list(checkpoint.size), "class_names": list(checkpoint.class_names)}
    with atomic_output(path) as scratch, scratch.open("wb") as file:
        torch.save({"format": FORMAT, "format_version": FORMAT_VERSION, **content}, file)


def check_storable(network: nn.Module) -> None:
    """Refuse, before it is trained, a module whose checkpoints could be written but never read."""
    stored = io.BytesIO()
    try:
        torch.save({key: value for key, value in network.state_dict().items() if type(value) is not Tensor}, stored)
        torch.load(io.BytesIO(stored.getvalue()), weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError):
        raise InputError("the module's state_dict() holds Python objects; keep to tensors and plain values") from None


def read_checkpoint(path: Path) -> Checkpoint:
    content = _load(path)
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{path} is a PyTorch file, but not a checkpoint written by mmasim train")
    check_format_version(content.get("format_version"), FORMAT_VERSION, str(path))
    if wrong := [key for key, kind in _STORED_KINDS.items() if not isinstance(content.get(key), kind)]:
        raise InputError(f"the checkpoint {path} is damaged: its '{wrong[0]}' is missing or of the wrong kind")
    content |= {"size": parse_size(content["size"]), "class_names": tuple(map(str, content["class_names"]))}
    return Checkpoint(**{field.name: content[field.name] for field in fields(Checkpoint)})


def load_trained(path: PathLike, head: str = "scores", model: str | None = None) -> TrainedModel:
    """Rebuild the network of a checkpoint, or of a run folder's best.pt.

    `head` is `scores`, `resize` or `argmax`. The user's own module needs its `file.py:function` as `model`.
    """
    path = Path(path) / BEST if Path(path).is_dir() else Path(path)
    checkpoint = read_checkpoint(path)
    if checkpoint.model in DESIGN_NAMES:
        if model and design_name(model) != checkpoint.model:
            raise InputError(f"{path} holds the built-in {checkpoint.model}; leave out --model")
        model = checkpoint.model
    elif not model or design_name(model):
        raise InputError(
            f"{path} holds the weights of '{checkpoint.model}', and a checkpoint never runs code by itself; "
            "name that function with --model FILE.py:FUNCTION"
        )
    module = build_network(model, checkpoint.options, head, checkpoint.changes)
    load_weights(module.network, checkpoint, path)
    return TrainedModel(module.eval(), checkpoint.size, checkpoint.class_names, model, checkpoint.options, path)


def load_weights(network: nn.Module, checkpoint: Checkpoint, path: Path) -> None:
    try:
        network.load_state_dict(checkpoint.weights)
    except RuntimeError as error:
        first_difference = str(error).splitlines()[1].strip()[:200]
        raise InputError(f"the weights in {path} do not fit the network: {first_difference}") from None


def _load(path: Path) -> object:
    try:
        with path.open("rb") as file, warnings.catch_warnings():
            # torch checks neither: it would load flipped bits as weights, and inflate a compressed file without limit.
            archive = zipfile.ZipFile(file)
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()) or archive.testzip():
                raise zipfile.BadZipFile
            file.seek(0)
            warnings.simplefilter("ignore")
            return torch.load(file, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except pickle.UnpicklingError:
        raise InputError(f"{path} holds Python objects, which could run code; only weights are loaded") from None
    except (zipfile.BadZipFile, RuntimeError, EOFError, ValueError):
        raise InputError(f"{path} is damaged, or is not a checkpoint written by mmasim train") from None
