"""Adapters from a PyMC point to the kernels: the only users of the sampler's internals."""
