"""Putting new submodules in the place of some steps of a forward()."""

import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mma_sim.transforms.edits.edit import in_order
from mma_sim.transforms.pytorch.programs import ForwardStep, Ref
from mma_sim.transforms.pytorch.tracing import CannotApplyError


class Splice(NamedTuple):
    """The submodule at `path` takes the values of the steps `inputs`, and gives those of the steps `outputs`."""

    path: str
    inputs: Sequence[str]
    removed: Sequence[str]
    outputs: Sequence[str]


def spliced(steps: Sequence[ForwardStep], splices: Sequence[Splice]) -> list[ForwardStep]:
    """`steps` with `splices` made, and without the steps that only followed from the removed ones."""
    positions = {step.name: index for index, step in enumerate(steps)}
    added: dict[str, list[ForwardStep]] = {}
    for splice in splices:
        if any(name not in positions for name in (*splice.inputs, *splice.removed, *splice.outputs)):
            raise CannotApplyError("forward() does not run these layers in both training and eval mode")
        added[min(splice.removed, key=positions.__getitem__)] = list(_new_steps(splice))
    rewritten = {name for splice in splices for name in splice.outputs}
    gone = {name for splice in splices for name in splice.removed} - rewritten
    kept: list[ForwardStep] = []
    for step in steps:
        kept += added.get(step.name, ())
        if step.name not in rewritten and (step.name in gone or not gone.isdisjoint(step.reads)):
            gone.add(step.name)
        elif step.name not in rewritten:
            kept.append(step)
    result = list(in_order(kept, lambda step: step.reads, lambda step: [step.name]))
    if len(result) < len(kept) or steps[-1].name in gone or any(gone.intersection(step.reads) for step in result):
        raise CannotApplyError("forward() has another use for a tensor that the change removes")
    return result


def _new_steps(splice: Splice) -> Iterator[ForwardStep]:
    name = splice.outputs[0] if len(splice.outputs) == 1 else f"{splice.outputs[0]}:all"
    yield ForwardStep(name, "call_module", splice.path, tuple(map(Ref, splice.inputs)), {})
    for index, output in enumerate(splice.outputs if len(splice.outputs) > 1 else ()):
        yield ForwardStep(output, "call_function", operator.getitem, (Ref(name), index), {})
