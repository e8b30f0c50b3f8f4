"""The one path from a Graph to its Estimate: fuse, offload, place, time."""

from collections.abc import Mapping

from mma_sim.cost_models.deployment import Deployment
from mma_sim.cost_models.offload import Offload, plan_offload
from mma_sim.cost_models.placement import place
from mma_sim.cost_models.precision import assign_precision, named_layers
from mma_sim.cost_models.results import Estimate, LayerEstimate
from mma_sim.cost_models.tiling import layer_work
from mma_sim.cost_models.work import Work, cycles_of, prices_in_cycles
from mma_sim.errors import InputError
from mma_sim.graphs.fusion import Network, fuse
from mma_sim.graphs.graph import Graph
from mma_sim.graphs.layers import Kind

_NO_WORK = Work({}, {}, {}, {})


def estimate_graph(graph: Graph, deployment: Deployment, *, inner_maps: frozenset[str] = frozenset()) -> Estimate:
    """Time `graph`. Its inputs and outputs are in DDR, except `inner_maps`, which sit as they would mid-network."""
    target = deployment.target
    network = fuse(graph)
    precision = assign_precision(network, deployment)
    offload = plan_offload(network, target, precision)
    arm_times_us = _arm_times_us(network, offload, deployment.arm_times_us)
    in_ddr = {tensor.name for tensor in network.inputs + network.outputs} - inner_maps
    placement = place(network, precision, target.l3_bytes, in_ddr)
    prices = prices_in_cycles(target)
    layers = []
    for layer, l3_live_bytes, live_bytes in zip(
        network.layers, placement.live_l3_bytes, placement.live_bytes, strict=True
    ):
        arm_time_us = arm_times_us.get(layer.name)
        on_arm = layer.name not in offload.subgraphs or (arm_time_us is not None and layer.kind is Kind.UNKNOWN)
        work = _NO_WORK if on_arm and arm_time_us is not None else layer_work(layer, target, precision, placement)
        setup, fill, compute, transfer = [cycles_of(counts, prices) for counts in work]
        cycles = round(setup + fill + max(compute, transfer))
        lane_bytes, macs = precision.lane_bytes(layer), layer.macs
        layers.append(
            LayerEstimate(
                layer=layer,
                work=work,
                cycles=cycles,
                time_us=target.microseconds(cycles),
                setup_cycles=setup,
                fill_cycles=fill,
                compute_cycles=compute,
                transfer_cycles=transfer,
                bits=8 * lane_bytes,
                macs=macs + layer.folded_macs,
                utilisation=macs * lane_bytes**2 / (target.peak_macs_per_cycle * cycles) if cycles else 0.0,
                weight_bytes=layer.weights * precision.weight_value_bytes(layer),
                l3_live_bytes=l3_live_bytes,
                live_bytes=live_bytes,
                spill_bytes=sum([placement.spill_bytes.get(tensor.name, 0) for tensor in layer.outputs]),
                refusals=offload.refusals.get(layer.name, ()),
                on_arm=on_arm,
                arm_time_us=arm_time_us,
            )
        )
    dispatches = sum(layer.work is not _NO_WORK for layer in layers)
    call_work = {"dispatch": dispatches, "call": offload.subgraph_count, "host_value": offload.crossing_values}
    return Estimate(graph, deployment, tuple(layers), offload, call_work)


def _arm_times_us(network: Network, offload: Offload, given_us: Mapping[str, float]) -> dict[str, float]:
    """The user's Arm times by layer name. Times given for several nodes of one layer add up."""
    times_us: dict[str, float] = {}
    for layer, (name, time_us) in zip(named_layers(network.layers, given_us), given_us.items(), strict=True):
        if layer.name not in offload.refusals and layer.kind is not Kind.UNKNOWN:
            raise InputError(f"'{name}' runs on the C7x, so it takes no Arm time")
        times_us[layer.name] = times_us.get(layer.name, 0) + float(time_us)
    return times_us
