"""The approximate LDT (section 3 of the report), in which each pixel has its own path.

    z ~ Potts(α, β)
    xᵢ₁ ~ N(μⱼ, Sⱼ)       xᵢ,ₜ₊₁ ~ N(Aⱼ xᵢₜ, Qⱼ)       with j = zᵢ
    yᵢₜ ~ N(meanᵢ + Cᵢ⁽ʲ⁾·xᵢₜ, rⱼ)

MarginalVideo integrates x out. To keep it, pass PixelStates to a LayeredVideo instead.
"""

import numpy as np
import pymc as pm

import ldt_ppl as ldt


def declare(video: np.ndarray, params: ldt.Params, prior: ldt.LabelPrior) -> pm.Model:
    """For a grey (time, row, col) video."""
    sizes = dict(zip(("time", "row", "col"), video.shape, strict=True))
    sizes |= {"layer": params.n_layers, "state": params.state_dim}
    alpha = np.ones(params.n_layers) if prior.weights is None else prior.weights
    A, Q, mu, S = params.transition, params.state_cov, params.initial_mean, params.initial_cov
    C, r = params.loadings, params.noise_var
    with pm.Model(coords={dim: range(size) for dim, size in sizes.items()}) as model:
        z = ldt.Potts(
            "labels", alpha, prior.coupling, neighbors=prior.neighbors, dims=("row", "col")
        )
        ldt.MarginalVideo(
            "video",
            z,
            A,
            Q,
            mu,
            S,
            C,
            r,
            pixel_mean=params.pixel_mean,
            observed=video,
            dims=("time", "row", "col"),
        )
    return model


if __name__ == "__main__":
    scene = ldt.datasets.simulate(2, shape=(16, 16), frames=40, state_dim=2, random_seed=0)
    fit = ldt.fit(scene["video"], 2, model="aldt", state_dim=2, random_seed=0)
    with declare(scene["video"].values, fit.params, fit.label_prior):
        idata = pm.sample(200, initvals={"labels": fit.labels}, compute_convergence_checks=False)
    print(ldt.diagnostics.summary(idata))
