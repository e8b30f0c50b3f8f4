"""Changing a network: finding where a change applies, storing it in a plan, and making it in ONNX or PyTorch.

A `ChangeType` is one kind of change: an exact one from `rewrites`, or one from `redesigns`, which alters the outputs.
It finds `Edit`s, each of which replaces a few nodes of a Graph. A `ChangeMatch` is an edit with its predicted saving. A
`ChangePlan` stores the chosen matches, and the `onnx` and `pytorch` back ends apply them to the user's model.
"""
