"""The ONNX back end. `applying` makes a plan's matches in a model; `optimize` and `deploy` use the parts under it."""
