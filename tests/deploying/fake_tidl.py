"""As sitecustomize.py, this adds providers that go by TIDL's names and compute on the CPU.

Each session's options and inputs are recorded under $FAKE_TIDL. $FAKE_TIDL_FAULT makes the provider fail to start
("dropped"), or start and offload nothing ("idle"). By its clock, an inference takes $FAKE_TIDL_MS.
"""

import ctypes
import json
import os
import time
from pathlib import Path

import numpy as np
import onnxruntime

RECORDS, FAULT = Path(os.environ["FAKE_TIDL"]), os.environ.get("FAKE_TIDL_FAULT")
CPU = "CPUExecutionProvider"
CYCLE_TABLE = (
    b" Layer,   Layer Cycles,kernelOnlyCycles,\n     1,          52000,          40100,\n Sum of Layer Cycles 52000"
)


class Session(onnxruntime.InferenceSession):
    clock_s = 0.0

    def __init__(self, path, options, providers, provider_options):
        super().__init__(path, options, [CPU])
        self.names, self.options, self.frames = providers, provider_options[0], 0
        with (RECORDS / "sessions.jsonl").open("a") as file:
            print(json.dumps([providers, provider_options]), file=file)

    def get_providers(self):
        return [CPU] if FAULT == "dropped" else self.names

    def run(self, outputs, frame):
        self.frames += 1
        Session.clock_s += float(os.environ.get("FAKE_TIDL_MS", "1")) / 1e3
        np.savez(RECORDS / f"{self.names[0]}_{self.frames}.npz", **frame)
        if FAULT != "idle" and self.options.get("debug_level"):
            ctypes.CDLL(None).puts(CYCLE_TABLE)  # as TIDL does, past sys.stdout
        is_compiling = self.names[0] == "TIDLCompilationProvider" and FAULT != "idle"
        if is_compiling and self.frames == self.options["advanced_options:calibration_frames"]:
            artifacts = Path(self.options["artifacts_folder"])
            (artifacts / "subgraph_0_tidl_net.bin").touch()
            (artifacts / "tempDir").mkdir()
            (artifacts / "tempDir/subgraph_0_tidl_net.bin.layer_info.txt").write_text("0 0 image \n1 1 t1 \n")
        return super().run(outputs, frame)


time.perf_counter = lambda: Session.clock_s
onnxruntime.InferenceSession = Session
onnxruntime.get_available_providers = lambda: ["TIDLCompilationProvider", "TIDLExecutionProvider", CPU]
