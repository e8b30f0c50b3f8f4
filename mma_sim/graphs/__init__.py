"""What a network is: the Graph, its two readers (ONNX and PyTorch), and its fusion into layers."""
