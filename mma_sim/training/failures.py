"""What can go wrong while a network runs, as a message."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from mma_sim.errors import InputError
from mma_sim.graphs.capture.threads import running_user_code
from mma_sim.graphs.capture.user_code import describe_error


@contextmanager
def running_network(failure: str, role: str = "network") -> Iterator[None]:
    """Report an error as "the network `failure`", and keep what the user's module prints out of standard output."""
    try:
        with running_user_code():
            yield
    except (InputError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise InputError(f"the {role} {failure}: {describe_error(error)}") from error


@contextmanager
def out_of_memory_worded(settings: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise InputError(f"the GPU ran out of memory; lower {settings}") from None
