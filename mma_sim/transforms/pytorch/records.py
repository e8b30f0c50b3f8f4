"""A ModuleRecord says what was changed in a module, as plain data. Rebuilding from it needs no estimate.

It is a list of entries. Each has the key of its `change` and the paths of the `modules` that it alters, and is one of:

- a swap: `layers` take the place of the last of `modules`, and the others become `nn.Identity`;
- a splice, which also has `forward`: the steps that `layers` replace in the forward() of one submodule;
- a narrowing: `kept` holds, for each of the module's tensors, its old shape and a bit mask of what stays on each axis;
- a new `window` for a convolution;
- an interface: `layers` run before one `input` of the network, or after one `output`.

A swap or splice with `sizes` is used only at those input sizes. At any other, the module runs its original layers.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch
from torch import nn

from mma_sim.errors import InputError, unknown_name
from mma_sim.transforms.edits.cuts import Cut
from mma_sim.transforms.pytorch.initial_weights import carry_weights
from mma_sim.transforms.pytorch.interface import WithInterface
from mma_sim.transforms.pytorch.layers import AtPlannedSize, build_layers
from mma_sim.transforms.pytorch.migration import migrated
from mma_sim.transforms.pytorch.narrowing import narrow
from mma_sim.transforms.pytorch.placement import has_tensors
from mma_sim.transforms.pytorch.programs import Forward, rewire
from mma_sim.transforms.pytorch.splicing import Splice, spliced
from mma_sim.transforms.pytorch.tracing import CannotApplyError, trace

RecordEntry: TypeAlias = dict[str, Any]
ModuleRecord: TypeAlias = list[RecordEntry]

_DAMAGE = (AttributeError, IndexError, KeyError, OverflowError, RuntimeError, StopIteration, TypeError, ValueError)


def rebuild(module: nn.Module, record: Sequence[RecordEntry]) -> nn.Module:
    """A copy of `module` with the structure that `record` describes, ready for the adapted module's state_dict."""
    return changed_copy(module, record, {})


def changed_copy(module: nn.Module, record: Sequence[RecordEntry], weights: Mapping[str, torch.Tensor]) -> nn.Module:
    """`weights` are for the new layers, by their paths, and have the channels that the layers have before narrowing."""
    check_changeable(module)
    if isinstance(record, str | Mapping):
        raise InputError(
            f"a plan lists entries like {{'change': 'dsc', 'modules': ['conv1']}}, not a {type(record).__name__}"
        )
    entries = [migrated(entry, module) for entry in record]
    try:
        holder = nn.ModuleDict({"root": copy.deepcopy(module)})
    except (RuntimeError, TypeError) as error:
        raise InputError(f"cannot copy {type(module).__name__}: {error}") from error
    with _fitting(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        _rewire_forwards(holder, [entry for entry in entries if "forward" in entry])
        for entry in entries:
            if "window" in entry:
                _set_window(_at(holder, entry["modules"][0]), entry["window"])
        for entry in entries:
            if "layers" in entry and not _is_interface(entry):
                _put_layers(holder, entry)
        _load(holder, weights)
        for entry in entries:
            if "kept" in entry:
                _narrow(_at(holder, entry["modules"][0]), entry)
        return _with_interface(holder["root"], list(filter(_is_interface, entries)))


def check_changeable(module: nn.Module) -> None:
    if not isinstance(module, nn.Module):
        raise InputError(f"only a torch.nn.Module can be adapted, not {type(module).__name__}; see build_design")
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise InputError("a TorchScript module cannot be changed; adapt the Python module that it was made from")


def without_interface(record: Sequence[RecordEntry]) -> ModuleRecord:
    """The record of the trainable network alone."""
    return [entry for entry in record if not _is_interface(entry)]


def narrowing_entry(change: str, path: str, cuts: Mapping[str, tuple[Sequence[int], Cut]]) -> RecordEntry:
    """`cuts` has each tensor's old shape and what remains of it, by its name."""
    kept = {
        name: {"shape": list(shape), "masks": [_mask(cut[axis]) if axis in cut else None for axis in range(len(shape))]}
        for name, (shape, cut) in cuts.items()
    }
    return {"change": change, "modules": [path], "kept": kept}


def _set_window(conv: nn.Module, window: Mapping[str, Sequence[int]]) -> None:
    if not isinstance(conv, nn.Conv2d):
        raise CannotApplyError(f"a {type(conv).__name__} is where it has a convolution")
    conv.stride, conv.dilation, conv.padding = (tuple(window[key]) for key in ("stride", "dilation", "padding"))


def _mask(indices: Sequence[int]) -> str:
    return f"{sum(1 << index for index in indices):x}"


def _narrow(module: nn.Module, entry: RecordEntry) -> None:
    cuts = {}
    for name, kept in entry["kept"].items():
        if (shape := list(getattr(module, name).shape)) != kept["shape"]:
            raise CannotApplyError(f"{entry['modules'][0]}.{name} has the shape {shape}, not {kept['shape']}")
        masks = {axis: int(mask, 16) for axis, mask in enumerate(kept["masks"]) if mask}
        cuts[name] = {axis: [i for i in range(shape[axis]) if mask >> i & 1] for axis, mask in masks.items()}
    narrow(module, cuts)


@contextmanager
def _fitting() -> Iterator[None]:
    """Turn errors into an InputError, since a record may come from a damaged file or be meant for another module."""
    try:
        yield
    except (CannotApplyError, InputError) as error:
        raise InputError(f"the plan does not fit this module: {error}") from None
    except _DAMAGE as error:
        raise InputError(f"the plan is damaged or does not fit this module: {type(error).__name__}: {error}") from error


def _at(holder: nn.Module, path: str) -> nn.Module:
    try:
        return holder.get_submodule(f"root.{path}".rstrip("."))
    except AttributeError:
        raise unknown_name("submodule", path, dict(holder.get_submodule("root").named_modules())) from None


def _rewire_forwards(holder: nn.Module, entries: Sequence[RecordEntry]) -> None:
    """Apply the splices. Every forward() is traced before any is changed."""
    by_scope: dict[str, list[RecordEntry]] = {}
    for entry in entries:
        by_scope.setdefault(entry["forward"]["of"], []).append(entry)
    forwards = {path: _forward(_at(holder, path), path, group) for path, group in by_scope.items()}
    for path, forward in forwards.items():
        rewire(_at(holder, path), forward)


def _forward(module: nn.Module, path: str, entries: Sequence[RecordEntry]) -> Forward:
    def splice(entry: RecordEntry) -> Splice:
        found = entry["forward"]
        return Splice(
            found["at"].removeprefix(f"{path}." if path else ""), found["inputs"], found["removed"], found["outputs"]
        )

    form, opened = entries[0]["forward"]["arguments"], entries[0]["forward"]["opened"]
    sizes = next((entry["sizes"] for entry in entries if "sizes" in entry), None)
    programs = {
        (training, as_planned): spliced(steps, [splice(each) for each in entries if as_planned or "sizes" not in each])
        for training, steps in trace(module, form, opened).items()
        for as_planned in ((True,) if sizes is None else (True, False))
    }
    return Forward(form, programs, sizes)


def _put_layers(holder: nn.Module, entry: RecordEntry) -> None:
    paths = entry["modules"]
    old = [_at(holder, path) for path in paths]
    if entry.get("kinds", []) != [type(each).__name__ for each in old]:
        found = ", ".join(f"{path} ({type(each).__name__})" for path, each in zip(paths, old, strict=True))
        raise CannotApplyError(f"'{entry['change']}' cannot be made of {found}")
    at = entry["forward"]["at"] if "forward" in entry else paths[-1]
    neighbour = old[-1] if old else _at(holder, entry["forward"]["of"])
    new = _like(build_layers(entry["layers"]), [*old, neighbour, holder])
    carry_weights(old, new)
    if {weight.requires_grad for each in old for weight in each.parameters()} == {False}:
        new.requires_grad_(False)
    if isinstance(new, nn.ReLU) and len(old) == 1:
        new.inplace = bool(getattr(old[0], "inplace", False))
    if "sizes" in entry and "forward" not in entry:
        new = AtPlannedSize(new, old[0], entry["sizes"][0])
    for path, before in zip(paths, old, strict=True):
        after = new if path == at else nn.Identity()
        everywhere = entry.get("everywhere") or has_tensors(before)
        parents = list(holder.modules()) if everywhere else [_at(holder, path.rpartition(".")[0]) if path else holder]
        for parent in parents:
            for key in [key for key, child in parent._modules.items() if child is before]:
                parent._modules[key] = after.train(before.training)
    if at not in paths:
        parent_path, _, key = at.rpartition(".")
        _at(holder, parent_path).add_module(key, new.train(neighbour.training))


def _like(new: nn.Module, models: Sequence[nn.Module]) -> nn.Module:
    """Move `new` to the device and dtype of the first of `models` that has weights."""
    weights = (weight for model in models for weight in model.parameters() if weight.is_floating_point())
    weight = next(weights, None)
    return new if weight is None else new.to(weight.device, weight.dtype)


@torch.no_grad()
def _load(holder: nn.Module, weights: Mapping[str, torch.Tensor]) -> None:
    for path, values in weights.items():
        owner, _, name = path.rpartition(".")
        tensor = getattr(_at(holder, owner), name)
        tensor.copy_(values.reshape(tensor.shape))


def _is_interface(entry: RecordEntry) -> bool:
    return "input" in entry or "output" in entry


def _with_interface(network: nn.Module, entries: Sequence[RecordEntry]) -> nn.Module:
    if not entries:
        return network
    before, after = (
        {entry[end]: _like(build_layers(entry["layers"]), [network]) for entry in entries if end in entry}
        for end in ("input", "output")
    )
    return WithInterface(network, before, after)
