"""Timing a call or a whole process."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

MMASIM = str(Path(sys.executable).with_name("mmasim"))


class ProcessCost(NamedTuple):
    time_ms: float
    peak_mb: float


def call_ms(call, repeats=7):
    """The best time of `call`, which other work on the machine disturbs least, after one call that loads it."""
    call()
    times_ms = []
    for _ in range(repeats):
        started_s = time.perf_counter()
        call()
        times_ms.append(1e3 * (time.perf_counter() - started_s))
    return min(times_ms)


def process_cost(*command, repeats=5):
    costs = [_run([str(word) for word in command]) for _ in range(repeats)]
    return ProcessCost(*map(min, zip(*costs, strict=True)))


def _run(command):
    # A child's peak memory starts from its parent's, so a small launcher starts it and reports.
    launcher = [sys.executable, "-S", __file__, *command]
    time_ms, peak_kb, status = subprocess.run(launcher, capture_output=True, text=True, check=True).stdout.split()
    if int(status) not in (0, 1):
        raise RuntimeError(f"{' '.join(command)} exited with {status}")
    return float(time_ms), int(peak_kb) / 1024


if __name__ == "__main__":
    start_s = time.perf_counter()
    child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    messages = child.stderr.read()
    _, wait_status, usage = os.wait4(child.pid, 0)
    exit_status = 3 if b"Traceback" in messages else os.waitstatus_to_exitcode(wait_status)
    print(1e3 * (time.perf_counter() - start_s), usage.ru_maxrss, exit_status)
