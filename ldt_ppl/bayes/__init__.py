"""Full Bayes: a fit's graph with random parameters, and chains on it that start from the fit."""
