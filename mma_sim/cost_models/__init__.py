"""What a network costs: kernels, offload, placement and the schedule."""
