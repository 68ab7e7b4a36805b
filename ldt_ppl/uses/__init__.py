"""Functions of a fit or its labels: synthesis, scoring, diagnostics and plots."""
