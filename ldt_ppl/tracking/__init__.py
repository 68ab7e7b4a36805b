"""Layers that move: the start, `track` and its result."""
