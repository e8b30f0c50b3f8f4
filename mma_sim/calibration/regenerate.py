"""Rewrites the measured networks' shipped graphs from ONNX: `python -m mma_sim.calibration.regenerate FOLDER`."""

import sys
from pathlib import Path

from mma_sim.calibration.measurements import GRAPHS_FOLDER
from mma_sim.files import write_text
from mma_sim.graphs.graph_file import graph_to_text
from mma_sim.graphs.onnx_reader import read_onnx

if __name__ == "__main__":
    for path in sorted(Path(sys.argv[1]).glob("*.onnx")):
        write_text(GRAPHS_FOLDER / f"{path.stem}.jsonl", graph_to_text(read_onnx(path)))
