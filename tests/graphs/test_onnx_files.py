"""Files: stepping over weights, external data, what is not ONNX, and the limits."""

import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from mma_sim.errors import InputError
from mma_sim.graphs.onnx_reader import graph_from_proto, loading, ordering, read_onnx
from mma_sim.graphs.onnx_reader.protos import DTYPES
from mma_sim.parsing import Size
from tests.onnx_builder import OnnxBuilder


def saved(model, path, **options):
    onnx.save(model, path, **options)
    return path


def test_only_large_values_differ_from_onnx_load(tmp_path):
    def model_with(weights):
        net = OnnxBuilder()
        for side in (1, 3, 30):
            net.weight(side, side)
        net.initializers += [weights("raw", True), weights("listed", False)]
        constant = helper.make_node("Constant", [], ["c"], value=weights("in_node", True), doc_string="long" * 5000)
        branch = helper.make_graph([constant], "branch", [], [], [weights("in_branch", True)])
        net.op("If", "x", then_branch=branch, else_branch=branch, ratio=0.5)
        model = net.model()
        model.functions.append(helper.make_function("local", "F", [], ["c"], [constant], []))
        return model

    def filled(name, raw):
        values = np.arange(5000, dtype=np.float32)
        return helper.make_tensor(name, onnx.TensorProto.FLOAT, [50, 100], values.tobytes() if raw else values, raw)

    path = saved(model_with(filled), tmp_path / "model.onnx")
    assert onnx.load(path) == model_with(filled)
    assert loading.load_structure(path) == model_with(
        lambda name, _: onnx.TensorProto(name=name, data_type=1, dims=[50, 100])
    )


@pytest.mark.parametrize("held_parsed", [0, 4000])
def test_the_measured_networks_read_the_same_through_onnx_load(networks_folder, monkeypatch, held_parsed):
    monkeypatch.setattr("mma_sim.graphs.onnx_reader._MAX_NODES_HELD_PARSED", held_parsed)
    for path in networks_folder.glob("*.onnx"):
        assert read_onnx(path) == graph_from_proto(onnx.load(path, load_external_data=False), path.stem)


def test_a_large_weight_in_a_constant_node_keeps_its_shape(tmp_path):
    net = OnnxBuilder()
    weights = net.op("Constant", value=numpy_helper.from_array(np.ones((100, 50), np.float32)))
    net.op("MatMul", net.input((1, 100)), weights)
    assert read_onnx(net.save(tmp_path / "model.onnx")).outputs[0].shape == (1, 50)


def test_element_types_are_spelled_as_onnx_has_them():
    known = set(onnx.TensorProto.DataType.values()) & set(DTYPES)
    names = {code: helper.tensor_dtype_to_np_dtype(code).name for code in known}
    assert {code: DTYPES[code] for code in known if code < 16} == {code: names[code] for code in known if code < 16}


def test_memory_grows_with_neither_weights_nor_image(tmp_path):
    net = OnnxBuilder()
    y = net.conv(net.input((1, 512, "h", "w")), 512, 512)
    net.op("Add", y, net.op("Expand", net.op("Sqrt", net.op("ConstantOfShape", net.op("Shape", y))), [1]))
    path = saved(net.model(), tmp_path / "model.onnx")
    read_onnx(path, size=Size(8, 8))
    tracemalloc.start()
    read_onnx(path, size=Size(8000, 8000))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100_000 < path.stat().st_size / 50


def test_an_ordinary_network_loads_neither_onnx_nor_numpy(networks_folder):
    code = (
        "import sys; from mma_sim.graphs.onnx_reader import read_onnx, protos; read_onnx(sys.argv[1]);"
        "assert not {'onnx', 'numpy'} & set(sys.modules); import onnx;"
        "assert protos.onnx_messages().ModelProto is onnx.ModelProto"
    )
    subprocess.run([sys.executable, "-c", code, networks_folder / "mobilenet_v2.onnx"], check=True)


@pytest.fixture
def external(tmp_path):
    """A model whose every tensor, even a Reshape's shape, is in weights.bin."""
    net = OnnxBuilder()
    net.op("Reshape", net.conv(net.input((1, 3, 8, 8)), 3, 4), [1, -1])
    (tmp_path / "model").mkdir()
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    return saved(net.model(), tmp_path / "model" / "model.onnx", **options)


def test_external_shapes_are_read_and_their_file_is_a_source(external):
    graph = read_onnx(external)
    assert graph.outputs[0].shape == (1, 256)
    assert graph.source_files == (external, external.with_name("weights.bin"))


@pytest.mark.parametrize("location", ["../weights.bin", "absolute", "link.bin"])
def test_external_paths_cannot_leave_the_folder(external, tmp_path, location):
    outside = external.with_name("weights.bin").rename(tmp_path / "weights.bin")
    external.with_name("link.bin").symlink_to(outside)
    model = onnx.load(external, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = str(outside) if location == "absolute" else location
    external.write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="leaves the model's folder"):
        read_onnx(external)


def test_a_recorded_shape_stands_in_for_missing_values(external):
    model = onnx.shape_inference.infer_shapes(onnx.load(external))
    external.with_name("weights.bin").unlink()
    with pytest.raises(InputError, match=r"node 'reshape1'.*'weights.bin' is missing"):
        read_onnx(external)
    for tensor in model.graph.initializer:
        tensor.ClearField("raw_data")
    assert graph_from_proto(model, "test").outputs[0].shape == (1, 256)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.onnx", b"", "is empty"),
        ("model.onnx", b"<html>Not found</html>", "is not an ONNX model"),
        ("model.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.onnx", b"PK\x03\x04" + bytes(60), "zip archive"),
        ("model.PTH", b"PK\x03\x04" + bytes(60), "torch.onnx.export"),
        ("model.pt2", b"PK\x03\x04" + bytes(60), "torch.export.load"),
        ("model.tflite", b"\x1c\0\0\0TFL3" + bytes(60), "tf2onnx.convert --tflite"),
        ("model.pb", b"\n\x10\n\x01x\x12\x0bPlaceholder", "tf2onnx.convert --graphdef"),
    ],
)
def test_other_files_are_told_what_they_are(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_onnx(tmp_path / name)


def test_paths_that_are_not_files(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        read_onnx(tmp_path)
    with pytest.raises(InputError, match="No such file"):
        read_onnx(tmp_path / "absent.onnx")


def test_every_truncation_is_refused(tmp_path):
    content = (Path(__file__).parents[1] / "onnx_cases" / "fp16_casts.onnx").read_bytes()
    for length in range(1, len(content)):
        (tmp_path / "model.onnx").write_bytes(content[:length])
        with pytest.raises(InputError, match="truncated"):
            read_onnx(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("wiring", "message"),
    [
        ([("b", "a"), ("a", "b"), ("b", "y")], "a cycle through node '[ab]'"),
        ([("y", "y")], "a cycle through node 'y'"),
        ([("x", "y"), ("x", "y")], "'y' is written twice"),
        ([("z", "y")], "nothing in the model produces the tensor 'z'"),
        ([("x", "z")], "nothing in the model produces the tensor 'y'"),
    ],
)
def test_broken_wiring(wiring, message):
    net = OnnxBuilder()
    net.input((1, 4))
    net.nodes += [helper.make_node("Relu", [source], [result]) for source, result in wiring]
    with pytest.raises(InputError, match=message):
        graph_from_proto(net.model("y"), "test")


def test_a_file_past_the_size_limit_is_refused(tmp_path):
    with (tmp_path / "model.onnx").open("wb") as file:
        file.truncate(2**31 + 1)  # sparse
    with pytest.raises(InputError, match="limit of 2 GB"):
        read_onnx(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("module", "limit"), [(loading, "MAX_FIELDS"), (loading, "MAX_STRUCTURE_BYTES"), (ordering, "MAX_NODES")]
)
def test_limits_on_structure(networks_folder, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 40)
    with pytest.raises(InputError, match="more than the limit"):
        read_onnx(networks_folder / "resnet18.onnx")


def test_folding_is_limited_in_size_but_not_in_depth():
    net = OnnxBuilder()
    x, side = net.input((1, 4)), net.constant([4])
    for _ in range(2 * sys.getrecursionlimit()):
        side = net.op("Abs", side)
    assert graph_from_proto(net.model(net.op("Reshape", x, side)), "test").outputs[0].shape == (4,)
    ones = net.op("ConstantOfShape", [10**9], value=numpy_helper.from_array(np.ones(1, np.int64)))
    with pytest.raises(InputError, match="limit on constant folding"):
        graph_from_proto(net.model(net.op("Tile", x, net.op("Slice", ones, [0], [2]))), "test")
