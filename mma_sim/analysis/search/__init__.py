"""Searching a design's options without training: which candidates fit a budget, and which of those are the largest."""
