"""Damage logs at random, and check that `profile` and `calibrate` each give a result or an InputError, quickly.

Run it from the checkout: python -m benchmarks.fuzz_logs --seconds 60
"""

import json
import random
import re
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import click

import mma_sim
from tests.calibration.log_files import LAYER_INFO, board_table, perfsim_table, small_model

SLOW_S = 5
SAMPLES = {
    "board.txt": board_table() * 3,
    "perfsim.csv": perfsim_table(),
    "info.txt": LAYER_INFO,
    "times.csv": "model,size,bits,call_time_ms,time_us\nmodel.onnx,64x64,8,0.5,90\nmodel.onnx,32x32,16,0.4,\n",
}
WORDS = [
    *("", "0", "1", "2", "3", "32", "-1", "0.5", "1,250", "1.250", "1e-300", "1e14", "1e999", "nan", "2147483647"),
    *("9" * 5000, "٣", "²", ",", ";", "\t", "\n", "\r", '"', "'", "\0", "\x1b[0m", "=", "[C7x_1]", "DDR", "t1", "."),
    *("Layer", "Layer Cycles", "LyrType", "model", "Sum of Layer Cycles 1", "BATCH_SIZE = 2", "MATPANELSIZE = 0"),
    *(f"TIDL_{kind}Layer" for kind in ("Deconv2D", "Pooling", "Resize", "Concat", "ArgMax", "BatchNorm", "EltWise")),
]


def damaged(text: str, draw: random.Random) -> str:
    """Replace, drop, repeat or cut at a few words or lines."""
    for _ in range(draw.randint(1, 5)):
        pieces = re.split(r"([\s,]+)", text) if draw.random() < 0.8 else text.splitlines(keepends=True) or [""]
        place = draw.randrange(len(pieces))
        change = draw.choices(["word", "copy", "drop", "cut"], [8, 3, 2, 0.5])[0]
        replacement = {"word": [draw.choice(WORDS)], "copy": [draw.choice(pieces), pieces[place]]}.get(change, [])
        text = "".join(pieces[:place] + replacement + ([] if change == "cut" else pieces[place + 1 :]))
    return text


def run_once(folder: Path, estimate: mma_sim.Estimate, draw: random.Random) -> None:
    victim = draw.choice(list(SAMPLES))
    for name, text in SAMPLES.items():
        (folder / name).write_text(damaged(text, draw) if name == victim else text, encoding="utf-8")
    log, info = folder / ("board.txt" if victim == "info.txt" else victim), folder / "info.txt"
    if victim != "times.csv" and draw.random() < 0.7:
        json.dumps(mma_sim.profile(estimate, log, draw.choice([[], [info], [info, info]])).to_dict(), allow_nan=False)
    else:
        result = mma_sim.calibrate(log, "am62a", model=estimate.graph, layer_info=info)
        json.dumps(result.to_dict(), allow_nan=False)
        result.save(folder / "fitted.toml")
        try:
            mma_sim.estimate(estimate.graph, target=folder / "fitted.toml")
        except mma_sim.InputError as error:
            raise AssertionError("the fitted target does not load") from error


@click.command()
@click.option("--seconds", default=60.0, show_default=True)
@click.option("--seed", default=0, show_default=True, help="Of the first case; each next case takes the next seed.")
def main(seconds: float, seed: int) -> None:
    outcomes: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        estimate = mma_sim.estimate(small_model(folder / "model.onnx"), target="am62a")
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            start, outcome = time.process_time(), "result"
            try:
                run_once(folder, estimate, random.Random(seed))
            except mma_sim.InputError:
                outcome = "clear error"
            except Exception:
                outcome = "crash"
                click.echo(f"seed {seed}: {traceback.format_exc(-2)}")
            if time.process_time() - start > SLOW_S:
                outcome = "slow"
                click.echo(f"seed {seed}: slow")
            outcomes[outcome] += 1
            seed += 1
    click.echo(dict(outcomes))
    raise SystemExit(bool(outcomes["crash"] or outcomes["slow"]))


if __name__ == "__main__":
    main()
