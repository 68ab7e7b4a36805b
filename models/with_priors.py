"""The LDT with priors on its dynamics and its noise. NUTS draws those, between our steps.

    Aⱼ ~ N(0, 1), entry by entry
    Qⱼ = diag(qⱼ)       qⱼ ~ HalfNormal(1)
    rⱼ ~ HalfNormal(the video's variance)

The rest is layered.py. The loadings stay at their estimates, which pins the basis of the states;
`fit` chooses one in which they have about unit variance.
"""

import numpy as np
import pymc as pm

import ldt_ppl as ldt


def declare(video: np.ndarray, params: ldt.Params, prior: ldt.LabelPrior) -> pm.Model:
    """For a grey (time, row, col) video."""
    sizes = dict(zip(("time", "row", "col"), video.shape, strict=True))
    sizes |= {"layer": params.n_layers, "state": params.state_dim}
    alpha = np.ones(params.n_layers) if prior.weights is None else prior.weights
    mu, S, C = params.initial_mean, params.initial_cov, params.loadings
    k, n = params.n_layers, params.state_dim
    with pm.Model(coords={dim: range(size) for dim, size in sizes.items()}) as model:
        A = pm.Normal("transition", 0, 1, shape=(k, n, n))
        q = pm.HalfNormal("state_var", 1, dims=("layer", "state"))
        r = pm.HalfNormal("noise_var", np.nanvar(video), dims="layer")
        Q = q[:, :, None] * np.eye(n)
        x = ldt.StatePaths("states", A, Q, mu, S, dims=("layer", "time", "state"))
        z = ldt.Potts(
            "labels", alpha, prior.coupling, neighbors=prior.neighbors, dims=("row", "col")
        )
        ldt.LayeredVideo(
            "video",
            z,
            x,
            C,
            r,
            pixel_mean=params.pixel_mean,
            observed=video,
            dims=("time", "row", "col"),
        )
    return model


if __name__ == "__main__":
    scene = ldt.datasets.simulate(2, shape=(16, 16), frames=40, state_dim=2, random_seed=0)
    fit = ldt.fit(scene["video"], 2, model="ldt", state_dim=2, random_seed=0)
    with declare(scene["video"].values, fit.params, fit.label_prior):
        idata = pm.sample(200, initvals={"labels": fit.labels}, compute_convergence_checks=False)
    print(ldt.diagnostics.summary(idata))
