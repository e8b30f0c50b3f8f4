"""What `mmasim optimize` is predicted to gain on every network of the project, and on YOLO's stem and SPP block.

python benchmarks/optimize_gains.py [SOC] prints the gains that docs/advise.md quotes. It needs the [torch] extra.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import nn

import mma_sim
from mma_sim.designs import DESIGN_NAMES
from mma_sim.transforms.edits.matches import fallback_count

MEASURED_NETWORKS = Path(__file__).parents[1] / "measured_networks"
SMALLEST_GAIN_LISTED = 0.02


def conv_layer(channels: int, out_channels: int, kernel: int) -> nn.Module:
    conv = nn.Conv2d(channels, out_channels, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.SiLU())


class Focus(nn.Module):
    """The stem of YOLOX-s and the first YOLOv5s."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = conv_layer(12, 32, 3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.conv(torch.cat([x[..., row::2, column::2] for column in (0, 1) for row in (0, 1)], 1))


class SPP(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.reduce, self.merge = conv_layer(512, 256, 1), conv_layer(1024, 512, 1)
        self.pools = nn.ModuleList(nn.MaxPool2d(side, 1, side // 2) for side in (5, 9, 13))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.reduce(x)
        return self.merge(torch.cat([x, *(pool(x) for pool in self.pools)], 1))


def row(result: mma_sim.Optimization) -> list[str]:
    before, after = result.before, result.after
    rewrites = dict.fromkeys(f"`{rewrite.change}`" for rewrite in result.rewrites)
    latencies_ms = [f"{item.call_time_us / 1e3:.2f}" for item in (before, after)]
    weak = " ?" * any(rewrite.weak_constants for rewrite in result.rewrites)
    gain = f"{result.call_saving_us / before.call_time_us:.1%}{weak}"
    fallbacks = f"{fallback_count(before)} to {fallback_count(after)}" if not before.offloads_whole else "0"
    weights = f"{after.weight_bytes / before.weight_bytes - 1:+.1%}"
    return [before.model, *latencies_ms, gain, fallbacks, weights, ", ".join(rewrites)]


def main(target: str = "tda4vm") -> None:
    print(
        "| Network | Latency, ms | After, ms | Gain | Fallbacks | Weights | Rewrites |\n|---|--:|--:|--:|---|--:|---|"
    )
    others = []
    with TemporaryDirectory() as folder:
        blocks = [
            mma_sim.export(Focus(), Path(folder) / "yolo_focus_stem.onnx", (1, 3, 640, 640)),
            mma_sim.export(SPP(), Path(folder) / "yolo_spp_block.onnx", (1, 512, 20, 20)),
        ]
        for model in [*blocks, *DESIGN_NAMES, *sorted(MEASURED_NETWORKS.glob("*.onnx"))]:
            result = mma_sim.optimize(mma_sim.estimate(model, target=target))
            if result.call_saving_us >= SMALLEST_GAIN_LISTED * result.before.call_time_us:
                print("|", " | ".join(row(result)), "|")
            else:
                others.append(result.before.model)
    print(f"\nThe other {len(others)} networks gain under {SMALLEST_GAIN_LISTED:.0%}: {', '.join(others)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
