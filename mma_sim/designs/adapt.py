"""Changes to a PyTorch module that suit the MMA and need retraining.

`plan_changes` asks the simulator what to change, and answers in plain data. `apply_changes` follows such a plan with
no simulator, so a stored plan rebuilds the same module whatever later releases would choose.
"""

import copy
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, TypedDict

import torch
from torch import nn

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.patterns import join_patterns
from mma_sim.cost_models.conv_forms import DEFAULT_MIN_SAVING, ConvChoice, ConvShape, ConvSite, choose_form, conv_sites
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.errors import InputError, unknown_name
from mma_sim.files import PathLike
from mma_sim.graphs.capture import capture_module
from mma_sim.graphs.graph import Graph, Node
from mma_sim.parsing import InputShape, shapes_by_name
from mma_sim.targets import DEFAULT_TARGET, Target, load_target

CHANGES = ("relu", "dsc", "standard")

# Those shaped like a ReLU. Sigmoids and tanh are gates, and ReLU6 fuses as it is.
_RECTIFIERS = frozenset({"PRelu", "LeakyRelu", "Gelu", "Swish", "HardSwish", "Mish", "Elu", "Selu", "Celu"})
_REMOVABLE_OPS = _RECTIFIERS | {"BatchNormalization", "Relu", "Clip"}


class Change(TypedDict):
    change: str  # one of CHANGES
    modules: list[str]  # one path; for "standard", the depthwise convolution's, those between, and the 1x1's


def adapt(
    module: nn.Module,
    input_shape: InputShape,
    target: PathLike | Target = DEFAULT_TARGET,
    *,
    changes: Iterable[str] = CHANGES,
    keep: Iterable[str] = (),
    bits: int = 8,
    min_saving: float = DEFAULT_MIN_SAVING,
) -> nn.Module:
    """A copy of `module` with the changes of `plan_changes` made. It needs retraining."""
    plan = plan_changes(module, input_shape, target, changes=changes, keep=keep, bits=bits, min_saving=min_saving)
    adapted = apply_changes(module, plan)
    try:
        capture_module(adapted, shapes_by_name(input_shape), type(module).__name__)
    except InputError as error:
        raise InputError(
            f"the adapted module does not run, so name the submodules that it depends on in `keep`: {error}"
        ) from error
    return adapted


def plan_changes(
    module: nn.Module,
    input_shape: InputShape,
    target: PathLike | Target = DEFAULT_TARGET,
    *,
    changes: Iterable[str] = CHANGES,
    keep: Iterable[str] = (),
    bits: int = 8,
    min_saving: float = DEFAULT_MIN_SAVING,
) -> list[Change]:
    """What to change in `module`, as data that JSON can hold.

    `changes` picks among "relu" (for activations that do not fuse), "dsc" (for standard convolutions where that saves
    `min_saving` of their time) and "standard" (for DSCs that save less). Submodules in `keep` are left alone, with all
    inside them; `*` matches any text.
    """
    _check_changeable(module)
    wanted = {_change_name(name) for name in _listed(changes)}
    deployment = Deployment(load_target(target), bits)
    graph = capture_module(module, shapes_by_name(input_shape), type(module).__name__)
    kept = _kept_paths(module, _listed(keep))
    nodes_by_path = _nodes_by_path(join_patterns(graph))
    choose = cache(lambda shape: choose_form(shape, deployment, min_saving))
    convs = list(_conv_changes(module, estimate_graph(graph, deployment), nodes_by_path, choose))
    convs = [change for change in convs if change["change"] in wanted and kept.isdisjoint(change["modules"])]
    settled = kept.union(*(change["modules"] for change in convs))
    relus = [
        Change(change="relu", modules=[path])
        for path, nodes in nodes_by_path.items()
        if "relu" in wanted and path not in settled and _is_layer_of(_RECTIFIERS, module.get_submodule(path), nodes)
    ]
    return relus + convs


def apply_changes(module: nn.Module, plan: Iterable[Change]) -> nn.Module:
    """A copy of `module` with `plan` carried out. New weights come from the ones they replace; the rest are kept."""
    _check_changeable(module)
    originals = dict(module.named_modules())
    replacements: dict[int, Any] = {}
    for change in plan:
        name, paths = _checked(change, originals)
        old = [originals[path] for path in paths]
        with torch.no_grad():
            new = _BUILDERS[name](*old)
        replacements |= {id(before): after.train(before.training) for before, after in zip(old, new, strict=True)}
    # Given as the copy's memo, a replacement takes its original's place under every name that it has.
    try:
        return copy.deepcopy(module, replacements)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"cannot copy {type(module).__name__}: {error}") from error


def _check_changeable(module: nn.Module) -> None:
    if not isinstance(module, nn.Module):
        raise InputError(f"only a torch.nn.Module can be adapted, not {type(module).__name__}; see build_design")
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise InputError("a TorchScript module cannot be changed; adapt the Python module that it was made from")


def _listed(names: Iterable[str]) -> list[str]:
    return [name.strip() for name in (names.split(",") if isinstance(names, str) else names)]


def _change_name(name: str) -> str:
    if name.lower() not in CHANGES:
        raise unknown_name("change", name, CHANGES)
    return name.lower()


def _kept_paths(module: nn.Module, patterns: list[str]) -> set[str]:
    submodules = dict(module.named_modules(remove_duplicate=False))
    kept: set[int] = set()
    for pattern in patterns:
        matches = [submodule for path, submodule in submodules.items() if fnmatchcase(path, pattern)]
        if not matches:
            raise unknown_name("submodule", pattern, submodules)
        kept.update(id(inner) for match in matches for inner in match.modules())
    return {path for path, submodule in submodules.items() if id(submodule) in kept}


def _nodes_by_path(graph: Graph) -> dict[str, list[Node]]:
    nodes: dict[str, list[Node]] = {}
    for node in graph.nodes:
        nodes.setdefault(node.module_path, []).append(node)
    return nodes


def _is_layer_of(ops: frozenset[str], module: nn.Module, nodes: list[Node]) -> bool:
    """Whether all that `module` does, each time it is called, is one of `ops`."""
    return not list(module.children()) and all(node.op in ops for node in nodes)


def _is_plain_conv(module: nn.Module) -> bool:
    """A subclass or a parametrised convolution may compute anything, so it cannot be rebuilt."""
    return type(module) is nn.Conv2d


def _conv_changes(
    module: nn.Module,
    estimate: Estimate,
    nodes_by_path: Mapping[str, list[Node]],
    choose: Callable[[ConvShape], ConvChoice],
) -> Iterator[Change]:
    graph = join_patterns(estimate.graph)
    on_arm = {layer.name for layer in estimate.layers if layer.on_arm}
    sites = [site for site in conv_sites(estimate) if _gains(site, choose(site.shape), on_arm)]
    # A convolution that is called several times changes only if every call gains.
    for path, calls in Counter(site.layers[0].node.module_path for site in sites if site.form == "standard").items():
        if _is_plain_conv(module.get_submodule(path)) and calls == sum(n.op == "Conv" for n in nodes_by_path[path]):
            yield Change(change="dsc", modules=[path])
    for site in sites:
        if site.form == "dsc" and (nodes := _chain(graph, site)):
            paths = [node.module_path for node in nodes]
            depthwise, *between, pointwise = (module.get_submodule(path) for path in paths)
            removable = all(
                isinstance(layer, nn.BatchNorm2d) or (node.op != "BatchNormalization" and not list(layer.children()))
                for layer, node in zip(between, nodes[1:], strict=False)
            )
            called_once = all(len(nodes_by_path[path]) == 1 for path in paths)
            if called_once and removable and _merges(depthwise, pointwise):
                yield Change(change="standard", modules=paths)


def _gains(site: ConvSite, choice: ConvChoice, on_arm: set[str]) -> bool:
    """Whether the rule asks for the other form, and that takes no layer off the C7x."""
    offloads = getattr(choice, choice.decision).offloads_whole
    return choice.decision != site.form and (offloads or any(layer.name in on_arm for layer in site.layers))


def _chain(graph: Graph, site: ConvSite) -> list[Node]:
    """A DSC's two convolutions with the norms and activations between, or nothing if anything else is there."""
    nodes = [site.layers[0].node]
    while (following := graph.sole_consumer(nodes[-1].outputs[0])) and following.op in _REMOVABLE_OPS:
        nodes.append(following)
    return [*nodes, following] if following and following.name == site.layers[1].name else []


def _merges(depthwise: nn.Module, pointwise: nn.Module) -> bool:
    return (
        _is_plain_conv(depthwise)
        and _is_plain_conv(pointwise)
        and depthwise.kernel_size != (1, 1)
        and depthwise.groups == depthwise.in_channels
        and depthwise.out_channels == pointwise.in_channels
        and (pointwise.kernel_size, pointwise.stride, pointwise.groups) == ((1, 1), (1, 1), 1)
        and pointwise.padding in ((0, 0), "same", "valid")
    )


def _checked(change: Change, originals: Mapping[str, nn.Module]) -> tuple[str, list[str]]:
    """A plan's entry, which may come from a file or be meant for another module."""
    match change:
        case {"change": str(name), "modules": [*paths]} if paths and all(isinstance(path, str) for path in paths):
            name = _change_name(name)
        case _:
            raise InputError(f"a plan lists entries like {{'change': 'dsc', 'modules': ['conv1']}}, not {change!r}")
    for path in paths:
        if path not in originals:
            raise InputError(f"the plan does not fit this module: {unknown_name('submodule', path, originals)}")
    first, last = originals[paths[0]], originals[paths[-1]]
    fits = {
        "relu": len(paths) == 1 and not list(first.children()) and all(each.dim() < 2 for each in first.parameters()),
        "dsc": len(paths) == 1 and _is_plain_conv(first) and first.groups == 1 and first.kernel_size != (1, 1),
        "standard": len(paths) > 1 and _merges(first, last),
    }
    if not fits[name]:
        raise InputError(f"the plan does not fit this module: '{name}' cannot be made of {', '.join(paths)}")
    return name, paths


def _conv(weight: torch.Tensor, bias: torch.Tensor | None, like: nn.Conv2d, groups: int = 1) -> nn.Conv2d:
    """A convolution with these values, and with the window of `like` unless it is 1x1."""
    out_channels, channels, height, width = weight.shape
    settings = ("stride", "padding", "dilation", "padding_mode") if (height, width) != (1, 1) else ()
    window = {name: getattr(like, name) for name in settings}
    conv = nn.Conv2d(channels * groups, out_channels, (height, width), groups=groups, device="meta", **window)
    trains = like.weight.requires_grad
    conv.weight = nn.Parameter(weight.to(like.weight, copy=True).contiguous(), trains)
    conv.bias = None if bias is None else nn.Parameter(bias.to(like.weight, copy=True), trains)
    return conv


def _separated(conv: nn.Conv2d) -> list[nn.Module]:
    """The nearest DSC in least squares: for each input channel, the first singular vectors of its filters."""
    filters = conv.weight.float().flatten(2).transpose(0, 1)  # input channel, output channel, tap
    kernels = torch.linalg.svd(filters, full_matrices=False).Vh[:, 0]
    mixing = (filters @ kernels[:, :, None])[:, :, 0].T
    depthwise = _conv(kernels.reshape(-1, 1, *conv.kernel_size), None, conv, groups=conv.in_channels)
    pointwise = _conv(mixing[:, :, None, None], conv.bias, conv)
    return [nn.Sequential(OrderedDict(depthwise=depthwise, pointwise=pointwise))]


def _merged(depthwise: nn.Conv2d, *rest: Any) -> list[nn.Module]:
    """One convolution in the 1x1's place. It computes what the pair did, but for any activation between them."""
    *between, pointwise = rest
    kernels = depthwise.weight.float()[:, 0]
    shift = kernels.new_zeros(len(kernels)) if depthwise.bias is None else depthwise.bias.float()
    norms: list[Any] = [layer for layer in between if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        scale = (norm.running_var + norm.eps).rsqrt() * (norm.weight if norm.affine else 1)
        kernels = kernels * scale[:, None, None]
        shift = (shift - norm.running_mean) * scale + (norm.bias if norm.affine else 0)
    mixing = pointwise.weight.float()[:, :, 0, 0]
    weight = (mixing[:, :, None, None] * kernels).unflatten(1, (depthwise.in_channels, -1)).sum(2)
    bias = mixing @ shift + (0 if pointwise.bias is None else pointwise.bias)
    has_bias = norms or depthwise.bias is not None or pointwise.bias is not None
    return [*(nn.Identity() for _ in rest), _conv(weight, bias if has_bias else None, depthwise)]


def _relu(activation: nn.Module) -> list[nn.Module]:
    return [nn.ReLU(inplace=bool(getattr(activation, "inplace", False)))]


_BUILDERS: dict[str, Callable[..., list[nn.Module]]] = {"relu": _relu, "dsc": _separated, "standard": _merged}
