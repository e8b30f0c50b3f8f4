"""A version 1 target file, in today's terms."""

from collections.abc import Mapping
from typing import Any

from mma_sim.stored import StoredTable
from mma_sim.targets.constants import CONSTANTS, STORED_RANGE, read_constant

# Each constant of version 1, and today's that it sets, as multiples of it.
_SUCCESSORS: Mapping[str, Mapping[str, float]] = {
    "layer_setup_cycles": {"layer_setup_cycles": 1},
    "depthwise_setup_cycles": {"depthwise_setup_cycles": 1},
    "kernel_call_cycles": {"kernel_call_cycles": 1},
    "group_cycles": {"group_cycles": 1},
    "strided_group_cycles": {"strided_group_cycles": 1},
    "plane_cycles": {"plane_cycles": 1},
    "mma_step_cycles": {"mma_step_cycles": 1},
    "column_step_cycles": {"column_step_cycles": 1, "dilated_step_cycles": 1},
    "vector_step_cycles": {"vector_step_cycles": 1, "argmax_step_cycles": 2},
    "pool_step_cycles": {"max_pool_step_cycles": 1, "average_pool_step_cycles": 1},
    "resize_step_cycles": {"nearest_step_cycles": 1, "bilinear_step_cycles": 1},
    "scalar_step_cycles": {"scalar_step_cycles": 1},
    "lookup_step_cycles": {"lookup_step_cycles": 1},
    "l3_bytes_per_cycle": {"l3_bytes_per_cycle": 1},
    "ddr_efficiency": {"ddr_efficiency": 1},
    "ddr_port_bytes_per_cycle": {"ddr_port_bytes_per_cycle": 1},
    "detection_us": {"detection_us": 1},
    "dispatch_cycles": {"dispatch_cycles": 1},
    "call_us": {"call_us": 1},
    "host_ns_per_value": {"host_ns_per_byte": 1 / 4},  # a float's four bytes
}
_VERSION_1_CONSTANTS = StoredTable(dict.fromkeys([*CONSTANTS, *_SUCCESSORS], read_constant))

# Version 1 did not count this work, so a fit to a board spread its time over the other constants.
_ALREADY_IN_A_FIT = {
    "oblong_step_cycles": 0.01,
    "concat_step_cycles": 0.2,
    "conversion_step_cycles": 0.01,
    "ssd_score_cycles": 0.01,
    "yolo_score_cycles": 0.01,
    "refetch_share": 0.01,
}
# Conversions and concatenations now move bytes that no constant can leave out. These factors give that time back. They
# were fitted so that 13 networks on three SoCs keep their version 1 latencies, to 3% on average and 14% at worst.
_ROOM_FOR_NEW_TRANSFERS = {"host_ns_per_byte": 0.62, "l3_bytes_per_cycle": 1.25}


def from_version_1(file: dict[str, Any]) -> dict[str, Any]:
    stored, (low, high) = _VERSION_1_CONSTANTS(file.get("constants", {}), "constants"), STORED_RANGE
    constants = {name: min(max(value, low), high) for name, value in _todays_constants(stored).items()}
    assumed_by_its_fit = {"l3_tensor_share": 1.0} if _is_whole_fit(stored) else {}
    return assumed_by_its_fit | file | {"constants": constants}


def _todays_constants(stored: Mapping[str, float]) -> dict[str, float]:
    """A file that `calibrate` wrote sets every constant, and must go on predicting the times that it was fitted to."""
    constants: dict[str, float] = {}
    for name, value in stored.items():
        constants |= {new: value * multiple for new, multiple in _SUCCESSORS.get(name, {}).items()}
    if _is_whole_fit(stored):
        constants |= _ALREADY_IN_A_FIT
        constants |= {name: constants[name] * factor for name, factor in _ROOM_FOR_NEW_TRANSFERS.items()}
    return constants | {name: value for name, value in stored.items() if name not in _SUCCESSORS}


def _is_whole_fit(stored: Mapping[str, float]) -> bool:
    return stored.keys() >= _SUCCESSORS.keys()
