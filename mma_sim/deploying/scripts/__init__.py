"""The scripts that `deploy` copies into its folder. They run without mma_sim, on Python 3.8 or later."""
