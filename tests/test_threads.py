"""The API from several threads gives what it gives from one, and leaves the process as it was."""

import logging
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

import mma_sim

SHAPE = (1, 3, 16, 16)
SOURCE = """
import time
from torch import nn

def build():
    first = nn.Conv2d(3, 8, 3)
    time.sleep(0.01)
    return nn.Sequential(first, nn.Conv2d(8, 4, 1))
"""


class Talkative(nn.Module):
    def __init__(self, meanwhile=lambda: time.sleep(0.01)):
        super().__init__()
        self.first, self.act, self.second = nn.Conv2d(3, 8, 3), nn.SiLU(), nn.Conv2d(8, 4, 1)
        self.meanwhile = meanwhile

    def forward(self, x):
        x = self.act(self.first(x))
        print("in forward")
        self.meanwhile()
        return self.second(x)


def process_state():
    settings = logging.root.manager.disable, torch.backends.mha.get_fastpath_enabled(), list(warnings.filters)
    return sys.stdout, list(sys.argv), list(sys.path), settings


def test_threads_that_share_a_module_get_the_results_of_one(tmp_path):
    module = Talkative()
    (tmp_path / "net.py").write_text(SOURCE)
    jobs = [
        lambda _: mma_sim.estimate(module, SHAPE).to_dict(),
        lambda number: mma_sim.export(module, tmp_path / f"{number}.onnx", SHAPE).read_bytes(),
        lambda number: mma_sim.export(f"{tmp_path}/net.py:build", tmp_path / f"{number}.onnx", SHAPE).read_bytes(),
        lambda _: repr(mma_sim.adapt(module, SHAPE)),
    ]
    alone = [job(0) for job in jobs]
    before = process_state()
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda number: jobs[number % 4](number), range(12)))
    assert together == alone * 3
    assert process_state() == before
    assert module.training and {type(weight) for weight in module.parameters()} == {nn.Parameter}


def test_only_the_modules_own_prints_go_to_standard_error(capsys):
    def print_from_another_thread():
        thread = threading.Thread(target=print, args=["a result"])
        thread.start()
        thread.join()

    mma_sim.estimate(Talkative(print_from_another_thread), SHAPE)
    assert capsys.readouterr() == ("a result\n", "in forward\n")
