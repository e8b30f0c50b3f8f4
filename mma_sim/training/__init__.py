"""Training, evaluation and search. This module loads no torch."""
