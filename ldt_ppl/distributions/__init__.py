"""PyMC distributions, each with a true logp and draws. One variable is one whole array."""
