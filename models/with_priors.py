"""The LDT with priors on its parameters. `fit.with_priors()` builds such a graph for any model.

    Aⱼ ~ N(0, 1/n), entry by entry, given that it is stable
    Qⱼ ~ InverseWishart(n + 1, 0.01 r̂ⱼ I)       Cᵢⱼ ~ N(0, I)
    rⱼ ~ InverseGamma(1, r̂ⱼ)                    meanᵢ is flat

`pm.sample` gives these priors to our `Conjugate` step. Put one of PyMC's own in the place of any,
such as pm.HalfNormal for the noise, and NUTS draws that parameter between our steps.
"""

import numpy as np
import pymc as pm

import ldt_ppl as ldt


def declare(video: np.ndarray, params: ldt.Params, prior: ldt.LabelPrior) -> pm.Model:
    """For a grey (time, row, col) video. Only the priors' scales come from `params`."""
    k, n, guess = params.n_layers, params.state_dim, params.noise_var.values
    sizes = dict(zip(("time", "row", "col"), video.shape, strict=True))
    sizes |= {"layer": k, "state": n, "state_bis": n}
    alpha = np.ones(k) if prior.weights is None else prior.weights
    square, frame, eye = ("layer", "state", "state_bis"), ("row", "col"), np.eye(n)
    mu, S = np.zeros((k, n)), np.tile(np.nanvar(video) * eye, (k, 1, 1))
    with pm.Model(coords={dim: range(size) for dim, size in sizes.items()}) as model:
        A = ldt.StableTransition("transition", 0, n**-0.5, dims=square)
        scale = 0.01 * guess[:, None, None] * eye
        Q = ldt.ConjugateInverseWishart("state_cov", n + 1, scale, dims=square)
        C = ldt.ConjugateNormal("loadings", 0, 1, dims=("layer", *frame, "state"))
        r = ldt.ConjugateInverseGamma("noise_var", 1, guess, dims="layer")
        mean = ldt.PixelMeans("pixel_mean", params.pixel_mean, dims=frame)
        x = ldt.StatePaths("states", A, Q, mu, S, dims=("layer", "time", "state"))
        z = ldt.Potts("labels", alpha, prior.coupling, neighbors=prior.neighbors, dims=frame)
        ldt.LayeredVideo(
            "video", z, x, C, r, pixel_mean=mean, observed=video, dims=("time", *frame)
        )
    return model


if __name__ == "__main__":
    scene = ldt.datasets.simulate(2, shape=(16, 16), frames=40, state_dim=2, random_seed=0)
    fit = ldt.fit(scene["video"], 2, model="ldt", state_dim=2, random_seed=0)
    with declare(scene["video"].values, fit.params, fit.label_prior):
        idata = pm.sample(200, initvals={"labels": fit.labels}, compute_convergence_checks=False)
    print(
        ldt.diagnostics.dynamics(idata)["peak_frequency"].quantile([0.05, 0.95], ["chain", "draw"])
    )
