"""Questions about an Estimate: budgets, conv choice, advice, rewrites and sweeps."""
