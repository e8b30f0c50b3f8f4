"""Reading many files at once."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_MAX_WORKERS = 8

_Result = TypeVar("_Result")


def worker_count() -> int:
    return min(_MAX_WORKERS, max(1, (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))))


def in_threads(function: Callable[..., _Result], items: Sequence[object]) -> list[_Result]:
    pool = ThreadPoolExecutor(worker_count())
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
