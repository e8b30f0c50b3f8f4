"""Checkpoints: plain values and tensors in a `.pt` file. Reading one never runs code from it."""

import hashlib
import io
import json
import math
import pickle
import warnings
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mma_sim.designs import DESIGN_NAMES
from mma_sim.errors import InputError
from mma_sim.files import PathLike, atomic_output, check_format_version
from mma_sim.graphs.capture.threads import in_turn
from mma_sim.models import design_name
from mma_sim.parsing import Size, parse_size
from mma_sim.training.images import IMAGENET, Normalization
from mma_sim.training.networks import WithHead, build_network
from mma_sim.transforms.pytorch import Record

FORMAT = "mmasim checkpoint"
FORMAT_VERSION = 2
BEST, LAST = "best.pt", "last.pt"
ADAPTED = "model.pt"

_STORED_KINDS = {
    "model": str,
    "options": dict,
    "records": list,
    "normalization": dict,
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
    records: list[Record]  # the adaptations of the network that `model` builds, in order
    size: Size
    class_names: tuple[str, ...]
    epoch: int
    weights: dict[str, Tensor]
    run: dict[str, Any]  # what resuming needs; empty in best.pt
    normalization: Normalization = IMAGENET


@dataclass(frozen=True)
class TrainedModel:
    """A checkpoint's network in eval mode. It takes `normalized` RGB images of `size`."""

    module: WithHead
    size: Size
    class_names: tuple[str, ...]
    model: str
    options: Mapping[str, Any]
    path: Path
    normalization: Normalization

    @property
    def metadata(self) -> dict[str, str]:
        """What someone who has only the exported file needs to know."""
        return {
            "class_names": json.dumps(self.class_names),
            "input": f"(RGB / 255 - {list(self.normalization.mean)}) / {list(self.normalization.std)}",
        }


def checkpoint_path(path: PathLike) -> Path:
    """The file itself, the best.pt of a run's folder, or the model.pt of a folder that `adapt` wrote."""
    if not (path := Path(path)).is_dir():
        return path
    return path / ADAPTED if (path / ADAPTED).exists() and not (path / BEST).exists() else path / BEST


def checksum(path: Path) -> str:
    """Tells one file from another, wherever it is."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def write_checkpoint(path: Path, checkpoint: Checkpoint, inputs: Iterable[PathLike] = ()) -> None:
    """Replace `path` in one step, so that a kill leaves the old file or the new one. It may not be one of `inputs`."""
    content = vars(checkpoint) | {
        "size": list(checkpoint.size),
        "class_names": list(checkpoint.class_names),
        "normalization": checkpoint.normalization._asdict(),
    }
    with atomic_output(path, inputs) as scratch, scratch.open("wb") as file:
        try:
            torch.save({"format": FORMAT, "format_version": FORMAT_VERSION, **content}, file)
        except RuntimeError as error:
            # After a write fails, as on a full disk, torch fails again in closing its archive and hides the reason.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def write_adapted_checkpoint(
    path: PathLike,
    original: PathLike,
    record: Record,
    weights: Mapping[str, Tensor],
    *,
    size: Size | None = None,
    normalization: Normalization | None = None,
) -> None:
    """Write the checkpoint `original` with one more adaptation, never over `original` itself.

    `record` and `weights` are those of `load_trained(original).module.network` once adapted. Give `size` or
    `normalization` if the adaptation changed what the network takes. The network must still be one that can be
    trained, without uint8 input or ArgMax.
    """
    original = checkpoint_path(original)
    before = read_checkpoint(original)
    adapted = replace(
        before,
        records=[*before.records, json.loads(json.dumps(record))],
        weights={key: value.detach().cpu() if isinstance(value, Tensor) else value for key, value in weights.items()},
        size=size or before.size,
        normalization=normalization or before.normalization,
        run={},
    )
    write_checkpoint(Path(path), adapted, [original])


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
    if int(content["format_version"]) == 1:
        content = _from_version_1(content)
    if wrong := [key for key, kind in _STORED_KINDS.items() if not isinstance(content.get(key), kind)]:
        raise InputError(f"the checkpoint {path} is damaged: its '{wrong[0]}' is missing or of the wrong kind")
    if not all(isinstance(record, list) for record in content["records"]):
        raise InputError(f"the checkpoint {path} is damaged: each of its 'records' must be a list")
    values: dict[str, Any] = content | {
        "size": parse_size(content["size"]),
        "class_names": tuple(map(str, content["class_names"])),
        "normalization": _stored_normalization(content["normalization"], path),
    }
    return Checkpoint(**{field.name: values[field.name] for field in fields(Checkpoint)})


def load_trained(path: PathLike, head: str = "scores", model: str | None = None) -> TrainedModel:
    """Rebuild the network of a checkpoint, or of a run folder's best.pt.

    `head` is `scores`, `resize` or `argmax`. The user's own module needs its `file.py:function` as `model`.
    """
    path = checkpoint_path(path)
    return trained_model(read_checkpoint(path), path, head, model)


def trained_model(
    checkpoint: Checkpoint, path: Path, head: str, model: str | None, option: str = "--model"
) -> TrainedModel:
    """`option` is how the user gives `model`."""
    if checkpoint.model in DESIGN_NAMES:
        if model and design_name(model) != checkpoint.model:
            raise InputError(f"{path} holds the built-in {checkpoint.model}; leave out {option}")
        model = checkpoint.model
    elif not model or design_name(model):
        raise InputError(
            f"{path} holds the weights of '{checkpoint.model}', and a checkpoint never runs code by itself; "
            f"name that function with {option} FILE.py:FUNCTION"
        )
    module = build_network(model, checkpoint.options, head, checkpoint.records)
    load_weights(module.network, checkpoint.weights, path)
    size, class_names = checkpoint.size, checkpoint.class_names
    return TrainedModel(module.eval(), size, class_names, model, checkpoint.options, path, checkpoint.normalization)


def load_weights(network: nn.Module, weights: Mapping[str, Tensor], path: Path) -> None:
    """All of `weights`, which came from `path`, into all of `network`."""
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        first_difference = str(error).splitlines()[1].strip()[:200]
        raise InputError(f"the weights in {path} do not fit the network: {first_difference}") from None


def _from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had at most one adaptation, as a list of `changes`, one normalisation, and no --init or --teacher."""
    changes = content.get("changes")
    match content.get("run"):
        case {"settings": dict(settings)}:
            settings |= {"init": None, "teacher": None}
            if changes:  # the options that chose them were not stored, so they cannot be compared
                settings.pop("changes", None)
    return content | {"records": [changes] if changes else changes, "normalization": IMAGENET._asdict()}


def _stored_normalization(stored: dict[str, Any], path: Path) -> Normalization:
    match stored:
        case {"mean": [_, _, _] as mean, "std": [_, _, _] as std}:
            if all(type(value) in (int, float) and math.isfinite(value) for value in (*mean, *std)) and all(std):
                return Normalization(tuple(mean), tuple(std))
    raise InputError(f"the checkpoint {path} is damaged: its 'normalization' needs three means and three deviations")


@in_turn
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
