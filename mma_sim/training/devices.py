"""Which device this process uses, and its place among those that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

import torch
from accelerate import PartialState
from accelerate.utils import check_cuda_p2p_ib_support

_STDOUT, _STDERR = 1, 2


def inference_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@cache
def processes() -> PartialState:
    on_gpu = torch.cuda.is_available()
    if on_gpu and not check_cuda_p2p_ib_support():
        # As `accelerate launch` does. Without these, accelerate refuses even one process beside two RTX 40 cards.
        for name in ("NCCL_P2P_DISABLE", "NCCL_IB_DISABLE"):
            os.environ.setdefault(name, "1")
    with _native_output_to_stderr() if "LOCAL_RANK" in os.environ else nullcontext():
        return PartialState(cpu=not on_gpu)


@contextmanager
def _native_output_to_stderr() -> Iterator[None]:
    """The Gloo of torch 2.9 announces its connections on standard output, where the result goes."""
    original = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        yield
    finally:
        os.dup2(original, _STDOUT)
        os.close(original)
