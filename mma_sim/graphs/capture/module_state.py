"""Puts a module back as it was, whatever its forward() did."""

import random
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

_CONTAINERS = (dict, list, set, deque)
_HOLDERS = (*_CONTAINERS, tuple, nn.Module, SimpleNamespace)


@contextmanager
def preserved(module: nn.Module) -> Iterator[None]:
    """On leaving, restore every attribute of every submodule, the containers in them, and the random generators."""
    saved = _containers(module)
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        for container, items in saved:
            container.clear()
            if isinstance(container, list | deque):
                container.extend(items)
            elif items:
                container.update(items)
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


def _containers(module: nn.Module) -> list[tuple[Any, Any]]:
    """Each mutable container that the module reaches, with a copy of its items."""
    saved: list[tuple[Any, Any]] = []
    seen = set()
    pending: list[Any] = [module]
    while pending:
        holder = pending.pop()
        if id(holder) in seen:
            continue
        seen.add(id(holder))
        if isinstance(holder, nn.Module | SimpleNamespace):
            holder = vars(holder)
        items = dict(holder) if isinstance(holder, dict) else list(holder)
        if isinstance(holder, _CONTAINERS):
            saved.append((holder, items))
        if items:
            values = items.values() if isinstance(items, dict) else items
            pending += [value for value in values if isinstance(value, _HOLDERS)]
    return saved
