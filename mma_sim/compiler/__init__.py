"""What TIDL would do with a network: where each node runs, which layers it makes, and where their tensors sit."""
