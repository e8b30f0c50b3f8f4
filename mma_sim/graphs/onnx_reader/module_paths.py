"""The PyTorch submodule behind a node, from the metadata of one exporter or the node names of the other."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx import NodeProto

_INNERMOST_SCOPE = re.compile(r"'([^']*)', '[^']*'\]$")  # of ['', 'layer1', 'layer1.0.conv1', 'conv2d_1']


def module_path(node: "NodeProto", name: str) -> str:
    if name[:1] != "/":
        for entry in node.metadata_props[:]:
            if entry.key == "pkg.torch.onnx.name_scopes" and (match := _INNERMOST_SCOPE.search(str(entry.value))):
                return match[1]
        return ""
    path = last = ""
    for part in name.split("/")[1:-1]:  # in /layer1/layer1.0/conv1/Conv, a container's child repeats its name
        path += part[len(last) :] if last and part.startswith(f"{last}.") else f".{part}"
        last = part
    return path[1:]
