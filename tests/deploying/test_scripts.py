"""The two scripts, run as programs: with onnxruntime as it is, and with a fake of TIDL's providers."""

import ast
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mma_sim
from mma_sim import Deployment
from tests.deploying.folders import SHAPE, read_json, segmenter
from tests.graphs.detectors import DETECTORS, Detector
from tests.onnx_builder import OnnxBuilder

COLOUR = (200, 100, 50)


class Bench:
    """A deployed folder, some images, and a way to run the scripts from elsewhere."""

    def __init__(self, root):
        self.root, self.folder, self.images = root, root / "it's deployed", root / "images"
        (self.images / "day").mkdir(parents=True)
        for name in ("a.png", "b.PNG", "day/c.bmp"):
            Image.new("RGB", (70, 50), COLOUR).save(self.images / name)
        (self.images / "._a.png").write_text("what macOS leaves")
        (root / "fake").mkdir()
        shutil.copy(Path(__file__).with_name("fake_tidl.py"), root / "fake/sitecustomize.py")

    def run(self, script, *arguments, tidl=True, status=0, **variables):
        environment = {**os.environ, "PYTHONPATH": "", "SOC": "am68pa", "TIDL_TOOLS_PATH": "tools", **variables}
        if tidl:
            environment |= dict.fromkeys(("PYTHONPATH", "FAKE_TIDL"), str(self.root / "fake"))
        command = [sys.executable, self.folder / script, *arguments]
        done = subprocess.run(command, cwd=self.root, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    def compile(self, *arguments, **settings):
        return self.run("compile_model.py", self.images, *arguments, **settings)

    def time(self, *arguments, **settings):
        return self.run("time_model.py", "--runs", "2", *arguments, **settings)

    def sessions(self):
        return [json.loads(line) for line in (self.root / "fake/sessions.jsonl").read_text().splitlines()]

    def first_frame(self, provider="TIDLCompilationProvider"):
        return np.load(self.root / f"fake/{provider}_1.npz")


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    mma_sim.deploy(segmenter().model(), bench.folder, mean=[100, 50, 25], scale=0.5)
    return bench


@pytest.mark.parametrize("script", ["compile_model.py", "time_model.py"])
def test_a_script_stands_alone(script, bench):
    nodes = list(ast.walk(ast.parse((bench.folder / script).read_text(), feature_version=(3, 8))))
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert imported - sys.stdlib_module_names <= {"numpy", "onnxruntime", "PIL"}


def test_both_run_on_the_cpu_provider_and_calibrate_reads_the_time(bench):
    assert "Ran 3 frames on the CPU. Nothing was compiled." in bench.compile("--cpu", tidl=False)
    assert "not a board time" in bench.time("--cpu", tidl=False)
    assert not {"artifacts", "times.csv", "board.log"} & {path.name for path in bench.folder.iterdir()}
    assert "not a board time" in (bench.folder / "cpu_times.csv").read_text()

    # calibrate refuses a time that is far from its prediction, as this machine's may be, so set the clock.
    on_arm_us = mma_sim.estimate(bench.folder / "model.onnx", deny="*").call_time_us
    bench.time("--cpu", FAKE_TIDL_MS=str(1.2 * on_arm_us / 1e3))
    assert bench.sessions() == [[["CPUExecutionProvider"], [{}]]]
    (fitted,) = mma_sim.calibrate(bench.folder / "cpu_times.csv").times
    assert (fitted.before_us, fitted.measured_us) == pytest.approx((on_arm_us, 1.2 * on_arm_us), rel=1e-3)


def test_from_images_to_profile_and_calibrate(bench, mmasim, monkeypatch):
    deployment = Deployment(tidl="11.0", layers_16bit="stem", deny="/head/*")
    result = mma_sim.deploy(segmenter().model(), bench.folder, target=deployment, mean=[100, 50, 25], scale=0.5)
    bench.compile()
    printed = bench.time(FAKE_TIDL_MS=str(1.2 * result.after.call_time_us / 1e3))

    artifacts = {"artifacts_folder": str(bench.folder / "artifacts")}
    compiling, logging, timing = bench.sessions()
    added = {**artifacts, "tidl_tools_path": "tools", "advanced_options:calibration_frames": 3}
    assert compiling == [["TIDLCompilationProvider", "CPUExecutionProvider"], [result.options | added, {}]]
    for session, level in ((logging, 1), (timing, 0)):
        options = result.options | artifacts | {"debug_level": level}
        assert session == [["TIDLExecutionProvider", "CPUExecutionProvider"], [options, {}]]
    for provider in ("TIDLCompilationProvider", "TIDLExecutionProvider"):
        image = bench.first_frame(provider)["image"]
        assert (image.shape, image.dtype, image[0, :, 5, 5].tolist()) == (SHAPE, np.float32, [50, 25, 12.5])

    monkeypatch.chdir(bench.folder)
    profile, calibrate = (shlex.split(line)[1:] for line in printed.splitlines() if line.startswith("  mmasim"))
    (layer,) = json.loads(mmasim(*profile, "--format", "json").stdout)["layers"]
    assert (layer["name"], layer["measured_us"]) == ("/stem/conv/Conv", 52)
    (fitted,) = json.loads(mmasim(*calibrate, "--format", "json").stdout)["times"]
    assert fitted["before_us"] == pytest.approx(result.after.call_time_us, rel=1e-3)
    assert fitted["measured_us"] == pytest.approx(1.2 * result.after.call_time_us, rel=1e-3)
    assert Path("my-board.toml").exists()


def test_a_detector_that_takes_bytes(bench):
    mma_sim.deploy(Detector(*DETECTORS["yolov8"]), bench.folder, size="96x64", uint8_input=True, scale="1/255")
    bench.compile()
    ((_, (options, _)),) = bench.sessions()
    assert options["object_detection:meta_layers_names_list"] == str(bench.folder / "model.prototxt")
    image = bench.first_frame()["image"]
    assert (image.dtype, tuple(image[0, :, 0, 0])) == (np.uint8, COLOUR)


def test_other_inputs_come_from_npz_files(bench):
    net = OnnxBuilder()
    net.op("Add", net.input((1, 8, 16), "left"), net.input((1, 8, 16), "right"))
    mma_sim.deploy(net.model(), bench.folder)
    assert ".npz files" in bench.compile("--cpu", tidl=False, status=1)
    np.savez(bench.images / "frame.npz", left=np.ones((8, 16)), right=np.zeros((1, 8, 16)))
    assert "Ran 1 frames" in bench.compile("--cpu", tidl=False)


def test_neither_falls_back_to_the_cpu(bench):
    assert "has no TIDLCompilationProvider" in bench.compile(tidl=False, status=1)
    assert "has no TIDLExecutionProvider" in bench.time(tidl=False, status=1)
    assert "Run compile_model.py" in bench.time(status=1)
    assert "could not start" in bench.compile(FAKE_TIDL_FAULT="dropped", status=1)
    assert "wrote no network" in bench.compile(FAKE_TIDL_FAULT="idle", status=1)
    bench.compile()
    assert "did not run with TIDL" in bench.time(FAKE_TIDL_FAULT="dropped", status=1)
    assert "did not run on the C7x" in bench.time(FAKE_TIDL_FAULT="idle", status=1)
    assert not list(bench.folder.glob("*.csv"))


def test_artifacts_are_neither_lost_nor_taken_for_another_models(bench):
    assert "am68pa" in bench.compile(SOC="am62a", status=1)
    bench.compile()
    mma_sim.deploy(segmenter(classes=7).model(), bench.folder)
    assert "model.onnx has changed since it was compiled" in bench.time(status=1)
    assert "--overwrite" in bench.compile(status=1)
    bench.compile("--overwrite")
    assert (
        read_json(bench.folder / "artifacts/compiled_from.json").items()
        <= read_json(bench.folder / "settings.json")["sha256"].items()
    )
