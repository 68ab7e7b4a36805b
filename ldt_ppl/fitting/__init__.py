"""`fit`, `compare` and the `Fit` that they return."""
