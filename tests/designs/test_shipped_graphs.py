"""A design's shipped graph is what capturing its PyTorch module gives, at any input shape."""

import random
import subprocess
import sys

import pytest

import mma_sim
from mma_sim.designs import GRAPHS_FOLDER, SHIPPED_GRAPHS
from mma_sim.designs.regenerate import template_text
from mma_sim.errors import InputError
from mma_sim.graphs.capture import capture_module
from tests.designs.helpers import meta_design


@pytest.mark.parametrize("name", SHIPPED_GRAPHS)
def test_no_shipped_graph_is_stale(name):
    is_current = (GRAPHS_FOLDER / f"{name}.jsonl").read_text(encoding="utf-8") == template_text(name)
    assert is_current, "run: make graphs"


def test_no_file_is_left_from_an_old_design():
    assert {path.stem for path in GRAPHS_FOLDER.iterdir()} == set(SHIPPED_GRAPHS)


@pytest.mark.parametrize("variant", SHIPPED_GRAPHS)
def test_any_shape_gives_the_graph_and_estimate_of_the_module(variant):
    name, options = SHIPPED_GRAPHS[variant]
    module, draw = meta_design(name, **options), random.Random(variant)
    shapes = [
        (1, 3, 480, 640),
        (1, 3, draw.randint(12, 32), draw.randint(12, 32)),  # small enough that some Resizes have nothing to do
        (draw.randint(1, 4), 3, 32 * draw.randint(1, 40), draw.randint(33, 2000)),
        (draw.randint(2, 9), 3, draw.randint(33, 2000), draw.randint(33, 2000)),
    ]
    for shape in shapes:
        captured, shipped = capture_module(module, {"": shape}, name), mma_sim.load_graph(name, shape, options=options)
        assert next((pair for pair in zip(shipped.nodes, captured.nodes, strict=True) if pair[0] != pair[1]), 0) == 0
        assert shipped == captured
    assert mma_sim.estimate(shipped).to_dict() == mma_sim.estimate(captured).to_dict()


@pytest.mark.parametrize("variant", SHIPPED_GRAPHS)
def test_any_number_of_classes_gives_the_graph_of_the_module(variant):
    name, options = SHIPPED_GRAPHS[variant]
    for classes in (1, random.Random(variant).randint(2, 1024)):
        captured = capture_module(meta_design(name, **options, classes=classes), {"": (1, 3, 90, 120)}, name)
        assert mma_sim.load_graph(name, size="120x90", options={**options, "classes": classes}) == captured


@pytest.mark.parametrize(("name", "smallest"), [("contextnet", 12), ("fastscnn", 3)])
def test_the_smallest_image_is_the_modules_own(name, smallest):
    module = meta_design(name)
    assert mma_sim.load_graph(name, size=(40, smallest)) == capture_module(module, {"": (1, 3, smallest, 40)}, name)
    with pytest.raises(InputError, match="smaller than its kernel"):
        capture_module(module, {"": (1, 3, smallest - 1, 40)}, name)
    with pytest.raises(InputError, match=f"an image of 40x{smallest - 1} is too small for {name}: its layer '"):
        mma_sim.load_graph(name, size=(40, smallest - 1))


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ("1x1x64x64", "takes images of 3 channels, such as 1x3x480x640, not 1x1x64x64"),
        ("3x64x64", "not 3x64x64"),
        ({"x": "1x3x64x64"}, "unknown input 'x'"),
        ({"": "1x3x64x64", "image": "1x3x32x32"}, "given twice"),
    ],
)
def test_a_shape_that_is_no_batch_of_images_is_refused(shape, message):
    with pytest.raises(InputError, match=message):
        mma_sim.load_graph("lmffnet", shape)


def test_another_size_or_number_of_classes_loads_no_torch():
    code = (
        "import sys, mma_sim; mma_sim.estimate('mmanet', size='333x251', options={'classes': 11});"
        "mma_sim.estimate('cgnet', {'image': '2x3x99x99'}, options={'activation': 'relu', 'attention': 'no'});"
        "print({'torch', 'onnx'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
