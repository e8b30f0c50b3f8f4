"""Checkpoints: plain values and tensors in a `.pt` file. Reading one never runs code from it."""

import hashlib
import io
import json
import pickle
import warnings
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mma_sim import stored
from mma_sim.designs import DESIGN_NAMES
from mma_sim.errors import InputError
from mma_sim.files import PathLike, atomic_output
from mma_sim.graphs.capture.threads import in_turn
from mma_sim.models import ModelOptions, design_name
from mma_sim.parsing import Size
from mma_sim.training.images import IMAGENET, Normalization
from mma_sim.training.networks import WithHead, build_network
from mma_sim.transforms.pytorch import ModuleRecord

BEST, LAST = "best.pt", "last.pt"
ADAPTED = "model.pt"


@dataclass(frozen=True)
class Checkpoint:
    model: str  # a design's name, or the file.py:function that was trained (a reminder only: it is never run)
    options: dict[str, Any]
    records: list[ModuleRecord]  # the adaptations of the network that `model` builds, in order
    size: Size
    class_names: tuple[str, ...]
    epoch: int
    weights: dict[str, Tensor]
    run: dict[str, Any]  # what resuming needs; empty in best.pt
    normalization: Normalization = IMAGENET
    training_images: tuple[int, ...] = ()  # their checksums, which earlier releases did not store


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
    training_images: tuple[int, ...] = ()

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
        "training_images": list(checkpoint.training_images),
    }
    with atomic_output(path, inputs) as scratch, scratch.open("wb") as file:
        try:
            torch.save({**_FORMAT.header, **content}, file)
        except RuntimeError as error:
            # After a write fails, as on a full disk, torch fails again in closing its archive and hides the reason.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def write_adapted_checkpoint(
    path: PathLike,
    original: PathLike,
    record: ModuleRecord,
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
    saved = io.BytesIO()
    try:
        torch.save({key: value for key, value in network.state_dict().items() if type(value) is not Tensor}, saved)
        torch.load(io.BytesIO(saved.getvalue()), weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError):
        raise InputError("the module's state_dict() holds Python objects; keep to tensors and plain values") from None


def read_checkpoint(path: Path) -> Checkpoint:
    content = _load(path)
    if not _FORMAT.recognises(content):
        raise InputError(f"{path} is a PyTorch file, but not a checkpoint written by mmasim train")
    return Checkpoint(**_FORMAT.read(content, str(path)))


def load_trained(path: PathLike, head: str = "scores", function: str | None = None) -> TrainedModel:
    """Rebuild the network of a checkpoint, or of a run folder's best.pt.

    `head` is `scores`, `resize` or `argmax`. The user's own module needs its `file.py:function` as `function`.
    """
    path = checkpoint_path(path)
    return trained_model(read_checkpoint(path), path, head, function)


def load_to_run(path: PathLike, head: str, model_options: ModelOptions) -> tuple[TrainedModel, Size]:
    """A checkpoint's network, and the size of image to run it at: by default, the size that it was trained at."""
    model_options.refuse_all_but(("size", "function"), "the whole network runs as it was trained, on images of --size")
    trained = load_trained(path, head, model_options.function)
    return trained, model_options.size or trained.size


def trained_model(
    checkpoint: Checkpoint, path: Path, head: str, model: str | None, option: str = "--model"
) -> TrainedModel:
    """Rebuild the checkpoint's network. `option` names the command-line option for `model`, for error messages."""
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
    return TrainedModel(
        module.eval(),
        size,
        class_names,
        model,
        checkpoint.options,
        path,
        checkpoint.normalization,
        checkpoint.training_images,
    )


def load_weights(network: nn.Module, weights: Mapping[str, Tensor], path: Path) -> None:
    """All of `weights`, which came from `path`, into all of `network`."""
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        first_difference = str(error).splitlines()[1].strip()[:200]
        raise InputError(f"the weights in {path} do not fit the network: {first_difference}") from None


def _from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had at most one adaptation, as a list of `changes`, one normalisation, and no --init or --teacher."""
    changes = content.pop("changes", None)
    match content.get("run"):
        case {"settings": dict(settings)}:
            settings |= {"init": None, "teacher": None}
            if changes:  # the options that chose them were not stored, so they cannot be compared
                settings.pop("changes", None)
    return content | {"records": [changes] if changes else changes, "normalization": IMAGENET._asdict()}


def _normalization(value: object, name: str) -> Normalization:
    numbers = stored.list_of(stored.finite_number)
    match stored.StoredTable({"mean": numbers, "std": numbers})(value, name):
        case {"mean": [_, _, _] as mean, "std": [_, _, _] as std} if all(std):
            return Normalization(tuple(mean), tuple(std))
    raise stored.wrong_value(name, "three means and three standard deviations", value)


_READERS: Mapping[str, stored.Reader] = {
    "model": stored.text,
    "options": stored.table,
    "records": stored.list_of(stored.list_of(stored.anything)),
    "size": stored.image_size,
    "class_names": stored.tuple_of(lambda value, _: str(value)),
    "epoch": stored.whole_number,
    "weights": stored.table,
    "run": stored.table,
    "normalization": _normalization,
}
_FORMAT = stored.FileFormat(
    stored.StoredTable({**_READERS, "training_images": stored.tuple_of(stored.whole_number)}, required=_READERS),
    [_from_version_1],
    mark="mmasim checkpoint",
)


@in_turn
def _load(path: Path) -> Any:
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
