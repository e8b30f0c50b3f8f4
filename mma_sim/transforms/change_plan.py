"""The plan file: which changes to make at which nodes. A back end finds those matches again and applies them."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mma_sim import stored
from mma_sim.compiler.deployment import DEPLOYMENT_READERS, as_options
from mma_sim.cost_models.results import Estimate
from mma_sim.errors import InputError, located
from mma_sim.files import PathLike, read_json, write_text
from mma_sim.graphs.graph import Graph, Shape
from mma_sim.parsing import MAX_DIMENSION
from mma_sim.transforms.changes import CHANGES
from mma_sim.transforms.edits.edit import Claims, Edit
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.edits.matches import ChangeMatch, EditEvaluator
from mma_sim.transforms.edits.sizes import FixedSizeError

WHOLE_MODELS_ONLY = "only a whole model can be adapted, though --keep protects parts of it"


class PlanStep(NamedTuple):
    """The stored form of one ChangeMatch."""

    change: str  # its key
    subject: str  # the node that it is named after
    what: str
    exact: bool
    settings: Mapping[str, Any]  # what tells it from the other ways to make this change here

    @classmethod
    def of(cls, match: ChangeMatch) -> "PlanStep":
        return cls(match.change.key, match.edit.subject, match.edit.what, match.change.exact, _settings(match.edit))

    @property
    def identity(self) -> tuple[str, str, str]:
        """A key that stays equal for the same step at another input size."""
        return self.change, self.subject, json.dumps(self.settings, sort_keys=True)


class LeftOut(NamedTuple):
    """A change that would save time, but that cannot be applied to this model."""

    change: str
    subject: str
    reason: str


class PlanTimes(NamedTuple):
    board_time_us: float
    call_time_us: float  # latency

    @classmethod
    def of(cls, estimate: Estimate) -> "PlanTimes":
        return cls(estimate.board_time_us, estimate.call_time_us)


@dataclass(frozen=True)
class ChangePlan:
    """The contents of a plan file. A plan of format version 1 has only its `module_record`."""

    model: str = ""
    input_shapes: Mapping[str, Shape] = field(default_factory=dict)  # of the original network, by name
    deployment: Mapping[str, Any] = field(default_factory=dict)  # the settings that it was made with
    steps: tuple[PlanStep, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    before: PlanTimes | None = None
    after: PlanTimes | None = None
    module_record: Any = None  # plain JSON that only the PyTorch back end reads

    @classmethod
    def of(
        cls, before: Estimate, matches: Iterable[ChangeMatch], after: Estimate, left_out: Iterable[LeftOut] = ()
    ) -> "ChangePlan":
        steps, settings = tuple(map(PlanStep.of, matches)), _deployment(before)
        shapes = _input_shapes(before.graph)
        return cls(before.model, shapes, settings, steps, tuple(left_out), PlanTimes.of(before), PlanTimes.of(after))

    @property
    def new_input_shapes(self) -> dict[str, Shape]:
        """The shapes that the changed network takes."""
        shapes = dict(self.input_shapes)
        for step in self.steps:
            if step.change == "input-size":
                spatial_shape = next(
                    (shape[2:] for shape in shapes.values() if len(shape) == 4 and shape[1] <= 4), None
                )
                size = (step.settings["height"], step.settings["width"])
                shapes |= {name: shape[:2] + size for name, shape in shapes.items() if shape[2:] == spatial_shape}
        return shapes

    @contextmanager
    def naming_the_inputs(self) -> Iterator[None]:
        """Reword an error about an unknown input as a plan for another network, since the user never typed its name."""
        try:
            yield
        except InputError as error:
            if any(f" '{name}'; " in str(error) for name in self.input_shapes) and "unknown" in str(error):
                raise InputError(f"the plan is for another network ({self.model}): {error}") from None
            raise

    def matches(self, network: IndexedNetwork) -> list[ChangeMatch]:
        """Find each step's match in the original network, which must have been read at `input_shapes`.

        Those that resize tensors (input size, output stride) come first. The edits of the others have the new shapes,
        and name the same nodes.
        """
        if not self.input_shapes:
            raise InputError("this plan lists a PyTorch module's submodules only; give it with that module")
        if list(self.input_shapes.values()) != list(_input_shapes(network.graph).values()):
            shapes = ", ".join("x".join(map(str, shape)) for shape in self.input_shapes.values())
            raise InputError(f"the plan is for an input of {shapes}; give that shape, or make a new plan")
        resizing = self._found([step for step in self.steps if step.change in _RESIZING], network)
        try:
            resized = IndexedNetwork(network.after([match.edit for match in resizing])) if resizing else network
        except FixedSizeError as error:
            raise InputError(f"the plan does not fit this network: '{error}' cannot follow the new size") from None
        matches = resizing + self._found([step for step in self.steps if step.change not in _RESIZING], resized)
        claims = Claims()
        for match in matches:
            if not claims.take(match.edit):
                raise InputError(f"the plan changes '{match.edit.subject}' in two ways at once; make a new plan")
        return matches

    def _found(self, steps: Sequence[PlanStep], network: IndexedNetwork) -> list[ChangeMatch]:
        evaluator, matches = EditEvaluator(network), []
        offered: dict[tuple[str, str], list[Edit]] = {}
        for key in dict.fromkeys(step.change for step in steps if not CHANGES[step.change].remake):
            for edit in CHANGES[key].all_edits(network):
                offered.setdefault((key, edit.subject), []).append(edit)
        for step in steps:
            change = CHANGES[step.change]
            if change.remake:
                found = change.remake(network, step.what, step.settings)
            else:
                edits = offered.get((step.change, step.subject), [])
                found = next((edit for edit in edits if _settings(edit) == step.settings), None)
            if not (match := found and evaluator.evaluate(change, found)):
                raise InputError(self._misfit(step, network))
            matches.append(match)
        return matches

    def _misfit(self, step: PlanStep, network: IndexedNetwork) -> str:
        if step.subject not in network.positions:
            return (
                f"the plan is for another network ({self.model}): this one has no node '{step.subject}'. "
                "A module and its ONNX export name their nodes differently, so make the plan from the one to adapt"
            )
        is_alike = self.deployment == _deployment(network.estimate)
        remedy = "make a new plan" if is_alike else f"it was made with {as_options(self.deployment)}"
        return f"the plan does not fit this network: '{step.change}' cannot be made at '{step.subject}'; {remedy}"

    def to_dict(self) -> dict[str, Any]:
        return {
            **_FORMAT.header,
            "model": self.model,
            "input_shapes": {name: list(shape) for name, shape in self.input_shapes.items()},
            "deployment": dict(self.deployment),
            "before": self.before and self.before._asdict(),
            "after": self.after and self.after._asdict(),
            "steps": [step._asdict() for step in self.steps],
            "left_out": [item._asdict() for item in self.left_out],
            "module_record": self.module_record,
        }

    @classmethod
    def from_dict(cls, document: Any, where: str = "the plan") -> "ChangePlan":
        """From what `to_dict` gave, or from the list that a plan of format 1 is."""
        if isinstance(document, list):
            with located(where):
                document = {"format_version": 1, "module_record": list(map(_version_1_entry, document))}
        if not _FORMAT.recognises(document):
            raise InputError(f"{where} is not a plan; `mmasim advise MODEL -o plan.json` writes one")
        return cls(**_FORMAT.read(document, where))

    def save(self, path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
        """Write it as JSON, never over one of `inputs`."""
        write_text(path, json.dumps(self.to_dict(), indent=1) + "\n", inputs)


_RESIZING = ("input-size", "output-stride")


def load_change_plan(path: PathLike) -> ChangePlan:
    return ChangePlan.from_dict(read_json(path), str(path))


def _settings(edit: Edit) -> dict[str, Any]:
    """The edit's settings and a summary of its new nodes, which tells alternative forms of a rewrite apart."""
    nodes = []
    for node in edit.added:
        kernel, groups = node.attributes.get("kernel_shape"), node.attributes.get("group", 1)
        window = f" {'x'.join(map(str, kernel))}" if kernel else ""
        nodes.append(node.op + window + (f" in {groups} groups" if groups > 1 else ""))
    return dict(edit.settings) | ({"new_nodes": nodes, "replaced_nodes": len(edit.removed)} if nodes else {})


def _input_shapes(graph: Graph) -> dict[str, Shape]:
    return {tensor.name: tensor.shape for tensor in graph.inputs}


def _deployment(estimate: Estimate) -> dict[str, Any]:
    """The target by its name, the release, the precision, and each other setting that is not at its default."""
    changed = {name: getattr(estimate.deployment, name) for name in estimate.deployment.changed}
    return {"target": estimate.target, "tidl": estimate.tidl, "bits": estimate.bits} | changed


def _read_step(value: object, name: str) -> PlanStep:
    values: dict[str, Any] = {"what": "", "settings": {}, **_STEP(value, name)}
    with located(name):
        if (change := CHANGES.get(values["change"])) is None:
            raise InputError(f"this mmasim has no change '{values['change']}'; upgrade it, or make a new plan")
        if change.key == "input-size":
            _read_shape([values["settings"].get(key) for key in ("height", "width")], "the new height and width")
    return PlanStep(change.key, values["subject"], values["what"], change.exact, values["settings"])


def _read_shape(value: object, name: str) -> Shape:
    if not isinstance(value, list) or not all(type(each) is int and 0 < each <= MAX_DIMENSION for each in value):
        raise stored.wrong_value(name, f"a list of whole numbers from 1 to {MAX_DIMENSION:,}", value)
    return tuple(value)


def _read_shapes(value: object, name: str) -> dict[str, Shape]:
    return {key: _read_shape(shape, f"the shape of '{key}'") for key, shape in stored.table(value, name).items()}


def _from_version_1(values: dict[str, Any]) -> dict[str, Any]:
    """Version 1 was a bare list of {"change", "modules"} for a PyTorch module, which is now the `module_record`."""
    return {"input_shapes": {}, "steps": []} | values


def _version_1_entry(entry: object) -> dict[str, Any]:
    match entry:
        case {"change": str(change), "modules": [*paths]} if paths and all(isinstance(path, str) for path in paths):
            return {"change": change, "modules": paths}
    raise InputError('a plan that is a list has entries like {"change": "dsc", "modules": ["conv1"]}')


_STEP = stored.StoredTable(
    {
        "change": stored.text,
        "subject": stored.text,
        "what": stored.text,
        "exact": stored.anything,
        "settings": stored.table,
    },
    required=["change", "subject"],
)
_LEFT_OUT = stored.record_of(LeftOut, stored.text)
_TIMES = stored.or_none(stored.record_of(PlanTimes, stored.finite_number))
_FORMAT = stored.FileFormat(
    stored.StoredTable(
        {
            "model": stored.text,
            "input_shapes": _read_shapes,
            "deployment": stored.StoredTable({"target": stored.text, **DEPLOYMENT_READERS}),
            "before": _TIMES,
            "after": _TIMES,
            "steps": stored.tuple_of(_read_step, "step"),
            "left_out": stored.tuple_of(_LEFT_OUT),
            "module_record": stored.anything,
        },
        required=["input_shapes", "steps"],
    ),
    migrations=[_from_version_1],
)
