"""Layered dynamic textures in PyMC."""
