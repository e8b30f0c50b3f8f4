"""Changing a network: one finder for each change, a plan that can be stored, and back ends that carry it out."""
