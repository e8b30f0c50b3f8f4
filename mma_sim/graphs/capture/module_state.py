"""Puts a module back as it was, whatever its forward() did."""

import random
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from operator import is_
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

_CONTAINERS = (dict, list, set, deque)
_PLAIN_CONTAINERS = frozenset({*_CONTAINERS, OrderedDict})
_LEFT_ALONE = (torch.Tensor, ModuleType, type)
_ATOMS = frozenset({str, int, float, bool, type(None)})


@contextmanager
def preserved(module: nn.Module) -> Iterator[None]:
    """On leaving, restore every attribute of every submodule, what those hold, and the random generators."""
    saved, empty = _containers(module)
    # TorchScript keeps its mode outside Python.
    scripted = [
        (each, getattr(each, "training", False))
        for each in module.modules()
        if isinstance(each, torch.jit.ScriptModule)
    ]
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        for container, items in saved:
            _refill(container, items)
        for container in filter(None, empty):
            container.clear()
        for each, training in scripted:
            each.training = training
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


def _items(container: Any) -> list[Any]:
    """A dict's keys and values in turn, or another container's items."""
    return list(chain.from_iterable(container.items()) if isinstance(container, dict) else container)


def _containers(module: nn.Module) -> tuple[list[tuple[Any, list[Any]]], list[Any]]:
    """The mutable containers that the module reaches: those with items, and the many empty ones (torch's hook tables).

    The walk enters the module's own helper objects, but not the objects that they hold, which may be a whole program.
    """
    saved, empty = [], []
    seen = set()
    pending: list[tuple[Any, bool]] = [(module, False)]
    while pending:
        holder, in_helper = pending.pop()
        if not isinstance(holder, (*_CONTAINERS, tuple)):
            is_helper = not isinstance(holder, nn.Module)
            if (is_helper and in_helper) or isinstance(holder, _LEFT_ALONE) or not hasattr(holder, "__dict__"):
                continue
            holder, in_helper = vars(holder), is_helper
        if id(holder) not in seen:
            seen.add(id(holder))
            items = _items(holder)
            if isinstance(holder, _CONTAINERS):
                saved.append((holder, items))
            for item in items:
                if type(item) in _PLAIN_CONTAINERS and not item:
                    empty.append(item)
                elif type(item) not in _ATOMS:
                    pending.append((item, in_helper))
    return saved, empty


def _refill(container: Any, items: list[Any]) -> None:
    now = _items(container)
    if len(now) == len(items) and all(map(is_, now, items)):
        return
    container.clear()
    if isinstance(container, dict):
        container.update(dict(zip(items[::2], items[1::2], strict=True)))
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)
