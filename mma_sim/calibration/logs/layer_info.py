"""TIDL's layer-info file, which names the ONNX output tensor of each of a subgraph's layers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mma_sim.calibration.logs.cells import numbered_lines
from mma_sim.errors import InputError
from mma_sim.files import read_text

_ENTRY = re.compile(r"\"?(\d{1,9})\"?[\s,;]+\"?(\d{1,9})\"?[\s,;]+(\S.*)")
_CORE_MODE = re.compile(r"\d{1,2}[\s,;]+(\S.*)")


@dataclass(frozen=True)
class LayerInfo:
    path: Path
    names: Mapping[int, str]  # by TIDL's layer index

    @property
    def subgraph(self) -> int | None:
        """Its number, if the file still has the name that TIDL gave it."""
        found = re.search(r"subgraph_(\d{1,3})", self.path.name, re.IGNORECASE)
        return int(found[1]) if found else None


def read_layer_info(path: Path) -> LayerInfo:
    """Lines of `index dataId name`. A multi-core build puts a third number before every name."""
    entries = [
        (line_number, int(found[1]), int(found[2]), found[3])
        for line_number, line in numbered_lines(read_text(path))
        if (found := _ENTRY.fullmatch(line.strip().rstrip(",; \t")))
    ]
    if not entries:
        raise InputError(
            f"{path} has no lines of 'index dataId name'; give tempDir/subgraph_0_tidl_net.bin.layer_info.txt"
        )
    has_core_mode = all(_CORE_MODE.fullmatch(rest) for *_, rest in entries)
    names: dict[int, str] = {}
    for line_number, index, data_id, rest in entries:
        name = (_CORE_MODE.sub(r"\1", rest, count=1) if has_core_mode else rest).strip('" ')
        is_final_output = index > 0 and data_id == 0  # these repeat the input's name
        if not is_final_output and names.setdefault(index, name) != name:
            raise InputError(
                f"{path}, line {line_number}: layer {index} has two names; give each subgraph its own file"
            )
    return LayerInfo(path, names)
