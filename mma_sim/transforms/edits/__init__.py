"""Changes to a Graph: how they are written down, applied and weighed. Advice and the optimiser share all of it."""
