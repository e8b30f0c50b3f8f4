"""Times every command and API call, beside peers where there are any: python -m benchmarks.speed [PART]...

It prints Markdown tables of wall-clock times, each the best of several runs. Run it on an idle machine.
"""

import compileall
import logging
import sys
import tempfile
import time
from functools import cache, partial
from itertools import count
from pathlib import Path
from statistics import geometric_mean

import click

import mma_sim
from benchmarks import inputs
from benchmarks.timing import MMASIM, call_ms, process_cost
from tests.calibration.log_files import LAYER_INFO, board_table, perfsim_table, small_model
from tests.training.tiny import write_folder

ONNX_TOOL = "import onnx_tool; graph = onnx_tool.Model(path).graph; graph.shape_infer(); graph.profile()"
measured_networks = cache(lambda folder: {path.stem: path for path in inputs.measured_networks(folder)})


def print_header(*headings):
    print_row(*headings)
    print("|---|" + "--:|" * (len(headings) - 1))


def print_row(*cells):
    digits = [
        f"{cell:,.{2 if cell < 2 else 1 if cell < 20 else 0}f}" if isinstance(cell, float) else cell for cell in cells
    ]
    print("| " + " | ".join(digits) + " |", flush=True)


def onnx_files(folder):
    """ONNX file to full estimate, beside onnx-tool's count of MACs."""
    print_header("Network", "File MB", "Call ms", "onnx-tool", "Process ms", "onnx-tool", "Peak MB", "onnx-tool")
    for paths in (measured_networks(folder).values(), inputs.other_networks(folder)):
        ratios = []
        for path in paths:
            peer = f"path = {str(path)!r}; {ONNX_TOOL}"
            calls = call_ms(partial(mma_sim.estimate, path)), call_ms(partial(exec, peer, {}))
            costs = process_cost(MMASIM, "estimate", path), process_cost(sys.executable, "-c", peer)
            pairs = [calls, *zip(*costs, strict=True)]
            ratios.append([ours / theirs for ours, theirs in pairs])
            print_row(path.stem, path.stat().st_size / 2**20, *(figure for pair in pairs for figure in pair))
        means = [geometric_mean(column) for column in zip(*ratios, strict=True)]
        print_row("**ratio, geometric mean**", "", *(cell for mean in means for cell in (f"**{mean:.2f}**", "")))


def zigzag(folder):
    """ResNet-18 on a 64x64 array: ZigZag's TPU-like example, widened from 32x32."""
    import zigzag as package
    from zigzag.api import get_hardware_performance_zigzag

    examples = Path(package.__path__[0]) / "inputs"
    hardware, mapping = folder / "hardware.yaml", folder / "mapping.yaml"
    hardware.write_text((examples / "hardware/tpu_like.yaml").read_text().replace("[32, 32]", "[64, 64]"))
    mapping.write_text((examples / "mapping/tpu_like.yaml").read_text().replace(", 32", ", 64"))
    model = str(examples / "workload/resnet18.onnx")
    logging.disable(logging.WARNING)
    started_s = time.perf_counter()
    get_hardware_performance_zigzag(
        model, str(hardware), str(mapping), dump_folder=str(folder / "zigzag"), loma_show_progress_bar=False
    )
    peer_ms, own_ms = 1e3 * (time.perf_counter() - started_s), call_ms(partial(mma_sim.estimate, model))
    print_header("Network", "Call ms", "ZigZag", "Times faster")
    print_row("resnet18", own_ms, peer_ms, peer_ms / own_ms)


def commands(folder):
    """Each command as a whole process, and its Python function once loaded."""
    yolox, resnet = (measured_networks(folder)[name] for name in ("yolox_s_lite", "resnet18"))
    small, log, info, perfsim = (folder / name for name in ("small.onnx", "board.txt", "info.txt", "perfsim.csv"))
    small_model(small)
    for path, text in ((log, board_table()), (info, LAYER_INFO), (perfsim, perfsim_table())):
        path.write_text(text)
    png, page, onnx = folder / "out.png", folder / "out.html", folder / "out.onnx"
    deployed, sim = folder / "deployed", mma_sim
    cases = [
        (["--help"], None),
        (["choose-conv", "--size", "80x60"], lambda: sim.choose_conv("80x60")),
        (["estimate", "mmanet"], lambda: sim.estimate("mmanet")),
        (["advise", "mmanet"], lambda: sim.advise("mmanet")),
        (["estimate", yolox], lambda: sim.estimate(yolox)),
        (["advise", yolox], lambda: sim.advise(yolox)),
        (["advise", "mmanet", "--fps", "120"], lambda: sim.advise("mmanet", sim.Budget(fps=120))),
        (["choose-conv", "mmanet"], lambda: sim.choose_convs("mmanet")),
        (["check", "mmanet"], lambda: sim.check("mmanet")),
        (["compare", "mmanet", "lmffnet", "erfnet"], lambda: sim.compare(["mmanet", "lmffnet", "erfnet"])),
        (["diff", "mmanet", "lmffnet"], lambda: sim.diff("mmanet", "lmffnet")),
        (["targets"], None),
        (["report", "mmanet", "-o", page], lambda: sim.report("mmanet", page)),
        (["plot", "depth", "-o", png], lambda: sim.plot_depth(sim.depth_curves(), png)),
        (["plot", "layers", "mmanet", "-o", png], lambda: sim.plot_layers("mmanet", png)),
        (["optimize", resnet, "-o", onnx], lambda: sim.optimize(resnet, onnx)),
        (["optimize", yolox, "-o", onnx], lambda: sim.optimize(yolox, onnx)),
        (["deploy", resnet, "-o", deployed], lambda: sim.deploy(resnet, deployed)),
        (["profile", small, log, "--layer-info", info], lambda: sim.profile(small, log, info)),
        (
            ["calibrate", perfsim, "--target", "am62a", "-o", folder / "out.toml"],
            lambda: sim.calibrate(perfsim, "am62a"),
        ),
        (["validate"], sim.validate),
        (["estimate", "mmanet", "--size", "1024x512"], lambda: sim.estimate("mmanet", size="1024x512")),
        (["estimate", "ladder", "--classes", "11"], lambda: sim.estimate("ladder", options={"classes": 11})),
        (["sweep", "lmffnet", "--vary", "n=2,4,6,8"], lambda: sim.sweep("lmffnet", {"n": [2, 4, 6, 8]})),
        (["export", "mmanet", "-o", onnx], lambda: sim.export("mmanet", onnx)),
    ]
    print_header("Command", "Process ms", "Python call ms")
    print_row('`python -c "import numpy, click"`', process_cost(sys.executable, "-c", "import numpy, click")[0], "")
    print_cases(cases, repeats=3)


def training(folder):
    """The commands that need the [train] extra, with LMFFNet-3-8 on 23 generated 32x24 images."""
    data, run, overlays = write_folder(folder / "data"), folder / "run", folder / "overlays"
    fresh_folders = (folder / f"run{number}" for number in count())
    images, sim = data / "test" / "images", mma_sim
    cases = [
        (
            ["train", "lmffnet", "--epochs", "2", "--data", data, "--out", run],
            lambda: sim.train("lmffnet", data, next(fresh_folders), epochs=2),
        ),
        (["evaluate", run, "--data", data], lambda: sim.evaluate(run, data)),
        (["predict", run, images, "-o", overlays], lambda: sim.predict(run, images, overlays)),
        (["search", "lmffnet", "--no-train"], lambda: sim.largest_designs("lmffnet")),
    ]
    print_header("Command", "Process ms", "Python call ms")
    print_cases(cases, repeats=1)


def print_cases(cases, repeats):
    for words, call in cases:
        name = " ".join(word.name if isinstance(word, Path) else word for word in words)
        process_ms = process_cost(MMASIM, *words, repeats=repeats).time_ms
        print_row(f"`{name}`", process_ms, call_ms(call, repeats) if call else "")


def scaling(folder):
    """Chains, and graphs in which every second layer joins the 16 maps before it."""
    print_header("Graph", "Layers", "Image", "Call ms", "Process ms", "Peak MB", "`advise` process ms")
    for name, reach in (("chain", 0), ("dense", 16)):
        for layers, size in ((200, "64x64"), (2000, "64x64"), (2000, "4096x4096"), (20_000, "64x64")):
            path = inputs.synthetic_network(folder, layers, reach)
            own_ms = call_ms(partial(mma_sim.estimate, path, size=size), 3)
            cost = process_cost(MMASIM, "estimate", path, "--size", size, repeats=3)
            advice = process_cost(MMASIM, "advise", path, "--size", size, repeats=1)
            print_row(name, f"{layers:,}", size, own_ms, *cost, advice.time_ms)


PARTS = {part.__name__: part for part in (onnx_files, zigzag, commands, training, scaling)}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts):
    compileall.compile_dir(mma_sim.__path__[0], quiet=1)  # as an installed package is, and the peers are
    with tempfile.TemporaryDirectory() as folder:
        for name in parts or PARTS:
            print(f"\n{PARTS[name].__doc__}\n")
            PARTS[name](Path(folder))


if __name__ == "__main__":
    main()
