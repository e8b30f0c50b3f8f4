import json
import sys

import pytest

from mma_sim.errors import InputError
from mma_sim.graphs.capture.user_code import module_from_function

NET = """
from torch import nn
from widths import WIDTH
print("loading")

def build(kernel=3, bias=True, label="a", strides=(1, 1)):
    conv = nn.Conv2d(3, WIDTH, kernel, strides, bias=bias)
    conv.label = label
    return conv

def needy(depth): ...
def wrong(): return 3
def broken():
    return nn.Conv2d(3, 8, 3, groups=2)

if __name__ == "__main__":
    raise SystemExit("training")
"""


def write_net(folder, width=8):
    folder.mkdir(exist_ok=True)
    (folder / "widths.py").write_text(f"WIDTH = {width}")
    (folder / "net.py").write_text(NET, encoding="utf-8-sig", newline="\r\n")
    return folder / "net.py"


def test_options_arrive_as_python_values(tmp_path, capsys):
    options = {"kernel": "5", "bias": "False", "label": "7", "strides": "2,1"}
    conv = module_from_function(write_net(tmp_path), "build", options)
    assert (conv.kernel_size, conv.bias, conv.label, conv.stride) == ((5, 5), None, "7", (2, 1))
    assert capsys.readouterr() == ("", "loading\n")


def test_each_file_gets_its_own_siblings(tmp_path):
    search_path = list(sys.path)
    files = [write_net(tmp_path / str(width), width) for width in (8, 16)]
    assert [module_from_function(file, "build", {"kernel": 1}).out_channels for file in files] == [8, 16]
    assert sys.path == search_path


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("biuld", {}, "did you mean 'build'"),
        ("build", {"kernal": "3"}, "did you mean 'kernel'"),
        ("needy", {}, "--set depth=VALUE"),
        ("wrong", {}, "must return a torch.nn.Module, not int"),
        ("broken", {}, r"ValueError: in_channels must be divisible by groups \(.*net.py, line 14\)$"),
    ],
)
def test_a_fault_in_the_function_is_one_message(tmp_path, function, options, message):
    with pytest.raises(InputError, match=message):
        module_from_function(write_net(tmp_path), function, options)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\ndef build(:", "SyntaxError.*line 2"),
        ("import nowhere", "'nowhere'.*line 1"),
        ("raise SystemExit(3)", "SystemExit: 3"),
    ],
)
def test_a_fault_in_the_file_is_one_message(tmp_path, source, message):
    (tmp_path / "net.py").write_text(source)
    with pytest.raises(InputError, match=message):
        module_from_function(tmp_path / "net.py", "build", {})


def test_what_forward_prints_stays_out_of_the_result(mmasim, tmp_path):
    (tmp_path / "noisy.py").write_text(
        "from torch import nn\n"
        "class Noisy(nn.ReLU):\n"
        "    def forward(self, x):\n"
        "        print('shape', x.shape, flush=True)\n"
        "        return super().forward(x)\n"
    )
    result = mmasim("estimate", "noisy.py:Noisy", "--size", "8x8", "--format", "json")
    assert json.loads(result.stdout)["outputs"][0]["shape"] == [1, 3, 8, 8]
    assert "shape" in result.stderr


@pytest.mark.parametrize("command", ["estimate", "export"])
def test_a_script_without_its_function_is_told_so(mmasim, command):
    assert "as in net.py:build" in mmasim(command, "net.py", status=2).stderr
