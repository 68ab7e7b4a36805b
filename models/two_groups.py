"""Do treated recordings beat faster than controls? Several videos under one hierarchy.

    control ~ N(10, 5) Hz      difference ~ N(0, 2) Hz      spread ~ HalfNormal(1) Hz
    frequencyᵢ ~ N(control + difference · treatedᵢ, spread)
    videoᵢ ~ the local model of one layer, with a spectral line at frequencyᵢ

The hierarchy is plain PyMC: change it as you like. Each video's other parameters keep their fitted
values here, and may have priors as in with_priors.py.
"""

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr
from scipy import ndimage

import ldt_ppl as ldt

RATE = 100.0  # frames a second


def declare(fits: list[ldt.Fit], treated: np.ndarray) -> pm.Model:
    """For fits of one layer without states, each of a grey video with a steady rhythm."""
    with pm.Model(coords={"recording": range(len(fits))}) as model:
        control, difference = pm.Normal("control", 10, 5), pm.Normal("difference", 0, 2)
        frequency = pm.Normal(
            "frequency",
            control + difference * treated,
            pm.HalfNormal("spread", 1),
            dims="recording",
        )
        for i, fit in enumerate(fits):
            p, frame = fit.params, fit.labels.shape
            with pm.Model(f"recording_{i}"):
                s = ldt.PixelScales("scales", p.dof, shape=frame)
                c = ldt.PixelLoadings("loadings", s, shape=(*frame, 2))
                ldt.LocalVideo(
                    *("video", fit.labels, None, c, s, p.local_terms, p.noise_var),
                    line_frequency=frequency[i, None, None] / fit.video.attrs["fps"],
                    line_amplitude=p.line_amplitude[:, :1],
                    opening_var=p.opening_var,
                    pixel_mean=p.pixel_mean,
                    observed=fit.video,
                )
    return model


def sample(videos: list[xr.DataArray], treated: np.ndarray, draws: int = 150) -> xr.DataTree:
    """The chains start at the fitted frequencies: a line's likelihood has many side peaks."""
    options = {"state_dim": 0, "draws": 1, "random_seed": 0, "progressbar": False}
    fits = [ldt.fit(video, 1, **options) for video in videos]
    start = [fit.params.line_frequency[0, 0] * fit.video.attrs["fps"] for fit in fits]
    with declare(fits, treated):
        return pm.sample(
            draws,
            tune=draws // 5,
            chains=2,
            step=ldt.step_methods(),
            initvals={"frequency": np.array(start)},
            var_names=["control", "difference", "spread", "frequency"],
            random_seed=0,
            quiet=True,
            compute_convergence_checks=False,  # az.summary shows them
        )


def recordings(frequencies: np.ndarray, rng: np.random.Generator) -> list[xr.DataArray]:
    """Smooth noise that pulses at each of these frequencies, in Hz."""
    noise = ndimage.gaussian_filter(rng.normal(size=(len(frequencies), 60, 10, 10)), 1, axes=(2, 3))
    pulses = np.sin(2 * np.pi * np.outer(frequencies, np.arange(60) / RATE))
    videos = noise / noise.std() + pulses[..., None, None]
    return [xr.DataArray(x, dims=("time", "row", "col"), attrs={"fps": RATE}) for x in videos]


if __name__ == "__main__":
    rng, treated = np.random.default_rng(0), np.repeat([0, 1], 6)
    for true in (1.0, 0.0):
        idata = sample(recordings(rng.normal(12 + true * treated, 0.3), rng), treated)
        print(f"A true difference of {true} Hz:")
        print(az.summary(idata, var_names=["control", "difference", "spread"], ci_prob=0.9))
