"""Checks PyTorch capture on torchvision's and timm's networks, and times it against ONNX export.

    python benchmarks/capture_zoo.py                      MACs and parameters against torch's own counts
    python benchmarks/capture_zoo.py --export script      also layers and time against this exporter's file
    python benchmarks/capture_zoo.py --speed              capture against both exporters

No pretrained weights are loaded. The exit status is 1 if any network disagrees.
"""

import contextlib
import io
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import timm
import torch
import torchvision
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import mma_sim
from mma_sim.designs import DESIGN_NAMES
from mma_sim.reports.tables import Column, print_line, print_message, print_table

CLASSIFIERS = """alexnet vgg11_bn resnet18 resnet50 resnext50_32x4d wide_resnet50_2 densenet121 squeezenet1_0
squeezenet1_1 googlenet inception_v3 mobilenet_v2 mobilenet_v3_small mobilenet_v3_large mnasnet1_0 shufflenet_v2_x1_0
efficientnet_b0 efficientnet_v2_s regnet_x_400mf regnet_y_800mf convnext_tiny vit_b_16 vit_b_32 swin_t swin_v2_t
maxvit_t"""
SEGMENTERS = "fcn_resnet50 deeplabv3_resnet50 deeplabv3_mobilenet_v3_large lraspp_mobilenet_v3_large"
TIMM = """resnet18d resnest14d res2net50_26w_4s seresnet18 ecaresnet26t skresnet18 resnetv2_50x1_bit nf_resnet26 dla34
dpn68 hrnet_w18_small cspdarknet53 ese_vovnet19b_dw xception41 repvgg_a0 mobileone_s0 ghostnet_100 lcnet_100 rexnet_100
tf_efficientnet_lite0 mixnet_s mobilenetv4_conv_small fasternet_t0 convnextv2_atto inception_next_atto poolformer_s12
mixer_s32_224 deit_tiny_patch16_224 pit_ti_224 levit_128s mobilevit_xxs efficientformer_l1 efficientvit_b0 pvt_v2_b0
swin_tiny_patch4_window7_224 coatnet_nano_rw_224"""
NETWORKS = [*CLASSIFIERS.split(), *SEGMENTERS.split(), *(f"timm/{name}" for name in TIMM.split())]
TIME_TOLERANCE = 0.01


def build(name: str) -> tuple[nn.Module, tuple[int, ...]]:
    if name in DESIGN_NAMES:
        return mma_sim.build_design(name).eval(), (1, 3, 480, 640)
    if name.startswith("timm/"):
        module = timm.create_model(name.removeprefix("timm/"))
        return module.eval(), (1, *module.default_cfg["input_size"])
    options = {"weights_backbone": None} if name in SEGMENTERS.split() else {}
    if name in ("googlenet", "inception_v3"):
        options = {"aux_logits": False, "init_weights": False}
    side = 299 if name == "inception_v3" else 224
    return torchvision.models.get_model(name, **options).eval(), (1, 3, side, side)


def export(module: nn.Module, shape: tuple[int, ...], path: Path, exporter: str) -> None:
    options = {"dynamo": True} if exporter == "dynamo" else {"dynamo": False, "opset_version": 17}
    with contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(module, (torch.zeros(shape),), path, **options)


def counted_macs(module: nn.Module, shape: tuple[int, ...]) -> int:
    with FlopCounterMode(display=False) as counter:
        module(torch.empty(shape, device="meta"))
    return counter.get_total_flops() // 2


def compare(name: str, exporter: str | None) -> dict[str, object]:
    module, shape = build(name)
    captured = mma_sim.estimate(module, shape)
    row: dict[str, object] = {"network": name, "macs": captured.macs, "layers": len(captured.layers)}
    faults = []
    if exporter:
        with torch.no_grad():  # an exporter may drop an addition of zeros or a product with ones
            for weight in module.parameters():
                weight.add_(torch.randn_like(weight), alpha=1e-3)
        with tempfile.TemporaryDirectory() as folder:
            export(module, shape, Path(folder, "model.onnx"), exporter)
            exported = mma_sim.estimate(Path(folder, "model.onnx"))
        ours, theirs = (Counter(layer.op for layer in each.layers) for each in (captured, exported))
        gap = captured.time_us / exported.time_us - 1
        row |= {"exported_layers": len(exported.layers), "time_gap": gap}
        if abs(gap) > TIME_TOLERANCE or ours.total() != theirs.total():
            faults.append(f"only captured {dict(ours - theirs)}, only exported {dict(theirs - ours)}")
    if captured.parameters != (parameters := sum(weight.numel() for weight in module.parameters())):
        faults.append(f"{captured.parameters:,} parameters, not {parameters:,}")
    if captured.macs != (macs := counted_macs(module.to("meta"), shape)):
        faults.append(f"torch counts {macs:,} MACs")
    return row | {"faults": faults}


def best_cpu_ms(work: Callable[[], object]) -> float:
    times_s = []
    for _ in range(3):
        start_s = time.process_time()
        work()
        times_s.append(time.process_time() - start_s)
    return min(times_s) * 1000


def speed(name: str) -> dict[str, object]:
    module, shape = build(name)
    capture_ms = best_cpu_ms(partial(mma_sim.load_graph, module, shape))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        exports_ms = {each: best_cpu_ms(partial(export, module, shape, path, each)) for each in ("script", "dynamo")}
    return {"network": name, "capture": capture_ms, **exports_ms, "share": capture_ms / min(exports_ms.values())}


@click.command(help=__doc__)
@click.argument("networks", nargs=-1)
@click.option("--export", "exporter", type=click.Choice(["script", "dynamo"]))
@click.option("--speed", "timed", is_flag=True)
def main(networks: tuple[str, ...], exporter: str | None, timed: bool) -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    columns = [Column("network", "Network")]
    if timed:
        columns += [Column(key, f"{key}, ms", ",.0f") for key in ("capture", "script", "dynamo")]
        columns.append(Column("share", "Of the quicker", ".1%"))
        print_table(columns, [speed(name) for name in networks or ("mmanet", "lmffnet", "resnet50", "swin_t")])
        return
    rows = []
    for name in networks or NETWORKS:
        rows.append(compare(name, exporter))
        print_message(f"{name}: {rows[-1]['faults'] or 'agrees'}")
    columns += [Column("macs", "MACs", ","), Column("layers", "Layers", ",")]
    if exporter:
        columns += [Column("exported_layers", "Exported", ","), Column("time_gap", "Time gap", "+.2%")]
    print_table(columns, rows)
    agreeing = sum(not row["faults"] for row in rows)
    print_line(f"{agreeing} of {len(rows)} networks agree")
    sys.exit(agreeing < len(rows))


if __name__ == "__main__":
    main()
