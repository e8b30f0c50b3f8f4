"""What stops TIDL from compiling a file at all."""

from collections.abc import Iterator
from dataclasses import dataclass

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.releases import RELEASES, Release
from mma_sim.compiler.support.rules import later_releases
from mma_sim.graphs.graph import DeclaredInput, Graph, OnnxFile

_INPUT_TYPES = ("float32", "uint8", "int32", "int64")


@dataclass(frozen=True)
class FileProblem:
    rule: str
    problem: str
    remedy: str
    cured_in: str | None = None  # the first later release that does not have the problem


def file_problems(graph: Graph, deployment: Deployment) -> tuple[FileProblem, ...]:
    """None for a module or a built-in design, which is not a file yet."""
    if (file := graph.onnx_file) is None:
        return ()
    input_problems = (problem for declared in file.inputs for problem in _input_problems(declared))
    return (*input_problems, *_version_problems(file, deployment.release))


def _input_problems(declared: DeclaredInput) -> Iterator[FileProblem]:
    name, shape = declared.name, declared.shape
    if shape is None or not all(isinstance(dim, int) for dim in shape):
        stated = "no shape" if shape is None else f"symbolic dimensions [{', '.join(map(str, shape))}]"
        remedy = "fix them with `mmasim deploy`, or export without dynamic axes"
        yield FileProblem("symbolic-dimension", f"the input '{name}' has {stated}", remedy)
    if declared.dtype not in _INPUT_TYPES:
        problem = f"the input '{name}' is {declared.dtype}, and TIDL supports only {', '.join(_INPUT_TYPES)}"
        if declared.dtype == "float16":
            remedy = "convert it with `mmasim deploy`, or export the network in float32"
        elif "float" in declared.dtype:
            remedy = "export the network in float32"
        else:
            remedy = "export it with this input as int32 or float32"
        yield FileProblem("input-type", problem, remedy)


def _version_problems(file: OnnxFile, release: Release) -> Iterator[FileProblem]:
    later = [RELEASES[name] for name in later_releases(release.name)]
    if file.opset > release.max_opset:
        yield FileProblem(
            "opset",
            f"its opset is {file.opset}, and this TIDL release supports up to {release.max_opset}",
            f"lower it with `mmasim deploy`, or export with opset_version={release.max_opset}",
            next((each.name for each in later if file.opset <= each.max_opset), None),
        )
    if file.ir_version > release.max_ir_version:
        yield FileProblem(
            "ir-version",
            f"its IR version is {file.ir_version}, and this TIDL release supports up to {release.max_ir_version}",
            "lower it with `mmasim deploy`",
            next((each.name for each in later if file.ir_version <= each.max_ir_version), None),
        )
