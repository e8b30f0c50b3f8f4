"""The ONNX back end. `applying` applies a plan's matches to a model; `optimize` and `deploy` use the other modules."""
