"""Edits to a Graph: how they are built, applied and evaluated. `advise` and `optimize` share all of it."""
