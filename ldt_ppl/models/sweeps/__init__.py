"""For each model, a sweep of the sampler in which the parameters are unknown too."""
