"""Readers of measured times: TIDL's per-layer tables, its layer-info file, and a user's table of whole models."""
