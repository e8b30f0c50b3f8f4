"""Time model.onnx on the board, and save what `mmasim profile` and `mmasim calibrate` read.

Run it on the board, in the folder that compile_model.py has compiled. It writes times.csv, with the latency, and
board.log, with TIDL's cycles for each layer.
"""

from __future__ import annotations

import argparse
import csv
import hashlib
import json
import platform
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

FOLDER = Path(__file__).resolve().parent
PROVIDER = "TIDLExecutionProvider"
WARM_UP_RUNS = 3
LOGGED_RUNS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50, help="inferences to take the median of (default: 50)")
    parser.add_argument("--cpu", action="store_true", help="try the script without TIDL; writes cpu_times.csv")
    parser.add_argument("--print-cycles", action="store_true", help="only print TIDL's cycles for each layer")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("--runs must be 1 or more")
    settings = json.loads((FOLDER / "settings.json").read_text())
    options = json.loads((FOLDER / "options.json").read_text())
    artifacts = FOLDER / options["artifacts_folder"]
    if arguments.cpu:
        latency_ms = median_latency_ms(settings, artifacts, None, arguments.runs)
        on_cpu = {"deny": "*", "detection_layer": "no", "note": f"on a CPU ({platform.machine()}): not a board time"}
        save_time("cpu_times.csv", latency_ms, {**settings["deployment"], **on_cpu})
        print(f"{latency_ms:.2f} ms on this machine's CPU, which is not a board time. Saved cpu_times.csv.")
        return

    check_board(artifacts)
    if arguments.print_cycles:
        median_latency_ms(settings, artifacts, {**options, "debug_level": 1}, LOGGED_RUNS)
        return
    save_cycle_log(settings)
    latency_ms = median_latency_ms(settings, artifacts, {**options, "debug_level": 0}, arguments.runs)
    save_time("times.csv", latency_ms, {**settings["deployment"], "note": f"median of {arguments.runs} inferences"})
    low_ms, high_ms = settings["predicted_latency_interval_ms"]
    print(f"Measured latency   {latency_ms:.2f} ms")
    print(f"Predicted latency  {settings['predicted_latency_ms']:.2f} ms (likely {low_ms:.2f} to {high_ms:.2f})")
    print_next_commands(settings, artifacts)


def check_board(artifacts: Path) -> None:
    if PROVIDER not in onnxruntime.get_available_providers():
        sys.exit(f"This onnxruntime has no {PROVIDER}. Run this on the board, with the Python of TI's SDK.")
    if not artifacts.is_dir():
        sys.exit(f"There is no {artifacts}. Run compile_model.py on a PC, and copy the whole folder here.")
    record = artifacts / "compiled_from.json"
    for name, digest in (json.loads(record.read_text()) if record.exists() else {}).items():
        if not (FOLDER / name).exists() or hashlib.sha256((FOLDER / name).read_bytes()).hexdigest() != digest:
            sys.exit(f"{name} has changed since it was compiled. Run compile_model.py again.")


def save_cycle_log(settings: dict[str, Any]) -> None:
    """Native code prints the table, past sys.stdout, so it is taken from the output of a process of its own."""
    log = FOLDER / "board.log"
    with log.open("wb") as file:
        command = [sys.executable, str(Path(__file__).resolve()), "--print-cycles"]
        status = subprocess.call(command, stdout=file, stderr=subprocess.STDOUT)
    if status:
        sys.exit(f"The model did not run with TIDL, so no time was saved. See {log}.")
    if settings["predicted_subgraphs"] and b"Layer Cycles" not in log.read_bytes():
        sys.exit(f"TIDL printed no cycles, so the model did not run on the C7x and no time was saved. See {log}.")


def median_latency_ms(
    settings: dict[str, Any], artifacts: Path, tidl_options: dict[str, Any] | None, runs: int
) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = settings["deployment"]["arm_threads"]
    providers: dict[str, dict[str, Any]] = {"CPUExecutionProvider": {}}
    if tidl_options:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # as it was compiled
        providers = {PROVIDER: {**tidl_options, "artifacts_folder": str(artifacts)}, **providers}
    session = onnxruntime.InferenceSession(str(FOLDER / "model.onnx"), options, [*providers], [*providers.values()])
    session.disable_fallback()
    if tidl_options and PROVIDER not in session.get_providers():
        sys.exit(f"onnxruntime could not start {PROVIDER}, so no time was saved.")
    frame, times_ms = one_frame(settings, artifacts if tidl_options else None), []
    for _ in range(WARM_UP_RUNS + runs):
        start = time.perf_counter()
        session.run(None, frame)
        times_ms.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times_ms[WARM_UP_RUNS:])


def one_frame(settings: dict[str, Any], artifacts: Path | None) -> dict[str, Any]:
    """The first calibration frame, or else zeros."""
    inputs = settings["inputs"]
    if artifacts and (artifacts / "frame.npz").exists():
        arrays = np.load(artifacts / "frame.npz")
        return {name: arrays[f"arr_{index}"] for index, name in enumerate(inputs)}
    return {name: np.zeros(each["shape"], each["dtype"]) for name, each in inputs.items()}


def save_time(name: str, latency_ms: float, cells: dict[str, Any]) -> None:
    row = {"model": "model.onnx", "call_time_ms": f"{latency_ms:.4f}", **cells}
    with (FOLDER / name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([row.keys(), row.values()])


def print_next_commands(settings: dict[str, Any], artifacts: Path) -> None:
    target, deployment = f"--target={settings['soc_names'][0]}", dict(settings["deployment"])
    options = {"yes": ["--detection-layer"], "no": ["--no-detection-layer"], "": []}[deployment.pop("detection_layer")]
    options += [f"--{key.replace('_', '-')}={value}" for key, value in deployment.items() if value]
    options += [f"--layer-info={path.relative_to(FOLDER)}" for path in sorted(artifacts.rglob("*.layer_info.txt"))]
    print("Saved times.csv and board.log. Copy the folder back to your PC, and run in it:")
    print(" ", shlex.join(["mmasim", "profile", "model.onnx", "board.log", target, *options]))
    print(f"  mmasim calibrate times.csv {target} --tidl={deployment['tidl']} -o my-board.toml")


if __name__ == "__main__":
    main()
