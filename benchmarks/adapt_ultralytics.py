"""Adapts Ultralytics' models with no budget, and with 60% and 45% of their latency.

python benchmarks/adapt_ultralytics.py [NAME ...] prints a row for each model and budget. It needs Ultralytics, which
no extra installs. The weights are random, so this says nothing of accuracy.
"""

import sys
from collections import Counter

from ultralytics import YOLO

import mma_sim

SHAPE = (1, 3, 640, 640)
SHARES = {"yolov8n": (None, 0.6, 0.45), "yolo11n": (0.6,), "yolov8n-seg": (0.6,), "yolov8n-pose": (0.6,)}


def row(name: str, share: float | None) -> str:
    model = YOLO(f"{name}.yaml").model
    before = mma_sim.estimate(model, SHAPE)
    budget = mma_sim.Budget(max_latency_ms=share * before.call_time_us / 1e3) if share else None
    result = mma_sim.adapt_with_report(model, SHAPE, budget=budget)
    estimates = (result.choice.estimate, result.after, mma_sim.optimize(result.after).after)
    changes = Counter(step.change for step in result.plan.steps).most_common()
    cells = [
        name,
        f"{before.call_time_us / 1e3:.2f}",
        f"{budget.max_latency_ms:.2f} ({share:.0%})" if budget else "none",
        ", ".join(f"{count} `{key}`" for key, count in changes),
        *(f"{estimate.call_time_us / 1e3:.2f}" for estimate in estimates),
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print("| Model | Before | Budget | Changes | Plan | Module | Deployed |")
    print("|---|--:|--:|---|--:|--:|--:|")
    for network in sys.argv[1:] or SHARES:
        for each in SHARES.get(network, (None, 0.6, 0.45)):
            print(row(network, each), flush=True)
