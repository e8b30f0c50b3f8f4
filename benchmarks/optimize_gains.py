"""What `mmasim optimize` is predicted to gain on every network of the project, and on YOLO's stem and SPP block.

python benchmarks/optimize_gains.py [SOC] prints the table of docs/optimize.md. It needs the [torch] extra.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import nn

import mma_sim
from mma_sim.analysis.edits.screening import fallback_count
from mma_sim.designs import DESIGN_NAMES

MEASURED_NETWORKS = Path(mma_sim.__file__).parent / "calibration" / "networks"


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
    times_ms = [f"{'' if item.complete else '>= '}{item.time_us / 1e3:.2f}" for item in (before, after)]
    on_arm = f"{fallback_count(before)} to {fallback_count(after)}" if not before.complete else "0"
    return [before.model, *times_ms, f"{result.saving_us / before.time_us:.1%}", on_arm, ", ".join(rewrites) or "none"]


def main(target: str = "tda4vm") -> None:
    print("| Network | Before, ms | After, ms | Gain | Arm layers | Rewrites |\n|---|--:|--:|--:|---|---|")
    with TemporaryDirectory() as folder:
        blocks = [
            mma_sim.export(Focus(), Path(folder) / "yolo_focus_stem.onnx", (1, 3, 640, 640)),
            mma_sim.export(SPP(), Path(folder) / "yolo_spp_block.onnx", (1, 512, 20, 20)),
        ]
        for model in [*blocks, *DESIGN_NAMES, *sorted(MEASURED_NETWORKS.glob("*.onnx"))]:
            print("|", " | ".join(row(mma_sim.optimize(mma_sim.estimate(model, target=target)))), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
