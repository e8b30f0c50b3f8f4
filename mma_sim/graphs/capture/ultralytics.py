"""Ultralytics' models, recognised by what they hold. Ultralytics itself is never imported."""

from typing import Any

from torch import nn

from mma_sim.errors import InputError


def is_ultralytics_model(module: object) -> bool:
    """Whether it is the network of a `YOLO` object: numbered layers, and the yaml that they were built from."""
    if not isinstance(module, nn.Module) or not isinstance(yaml := vars(module).get("yaml"), dict):
        return False
    layers = module._modules.get("model")
    return isinstance(layers, nn.Sequential) and {"backbone", "head"} <= yaml.keys() and "save" in vars(module)


def is_ultralytics_wrapper(module: object) -> bool:
    """Whether it is a `YOLO` object, whose forward() predicts on files and whose train() runs a whole training."""
    return isinstance(module, nn.Module) and {"ckpt", "overrides", "predictor", "trainer"} <= vars(module).keys()


def refuse_ultralytics_wrapper(module: object) -> None:
    if is_ultralytics_wrapper(module):
        name = type(module).__name__
        raise InputError(f"a {name} object is not the network itself; give its `model`, as in {name}(...).model")


def switch_to_export(module: Any) -> None:
    """Have an Ultralytics model return what its ONNX export does. Otherwise it adds the raw heads, for its loss."""
    if is_ultralytics_model(module) and hasattr(head := module.model[-1], "export"):
        head.export, head.format = True, "onnx"
