"""How far the posterior can be trusted, and how the schemes compare.

    python benchmarks/posterior.py calibration DIR    label_probs against the truth
    python benchmarks/posterior.py schemes DIR        all six pairs of model and scheme
    python benchmarks/posterior.py missing DIR        a fifth of the values missing, in plain-*.npz
    python benchmarks/posterior.py forecast DIR       how often 90% forecast intervals hold
    python benchmarks/posterior.py mixing             cluster against single-site updates
    python benchmarks/posterior.py summary            the cost of our summary

DIR holds .npz files with `video` and `labels`.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

import ldt_ppl as ldt
from ldt_ppl.diagnostics import align, rand_index
from ldt_ppl.errors import ConvergenceWarning

QUIET = {"random_seed": 0, "progressbar": False}
SAMPLE = {"random_seed": 0, "quiet": True, "compute_convergence_checks": False, "cores": 1}


def cases(folder: Path, pattern: str = "*.npz") -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    for path in sorted(folder.glob(pattern)):
        with np.load(path) as case:
            yield case["video"], case["labels"], int(case["labels"].max()) + 1


def simulated(noise_sd: float) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    for seed in range(5):
        scene = ldt.datasets.simulate(3, random_seed=seed)
        noise = np.random.default_rng(seed).normal(0, noise_sd, scene["video"].shape)
        yield scene["video"].values + noise, scene["labels"].values, 3


def calibration(folder: Path) -> pd.DataFrame:
    """Pixels by the probability of their likeliest label, and how often that label is right."""
    sources = {
        "simulated": simulated(0),
        "simulated, noisier": simulated(2),
        "files": cases(folder),
    }
    rows = []
    for name, source in sources.items():
        for video, truth, k in source:
            fit = align(ldt.fit(video, k, **QUIET), truth)
            stated, right = fit.label_probs.max("layer").values, fit.labels.values == truth
            rows.append(
                pd.DataFrame({"video": name, "stated": stated.ravel(), "right": right.ravel()})
            )
    pixels = pd.concat(rows, ignore_index=True)
    groups = pixels.groupby(["video", pd.cut(pixels["stated"], [0, 0.9, 0.999, 1]).rename("bin")])
    share = groups.size() / pixels.groupby("video").size()
    return groups.mean().assign(share=share)


def schemes(folder: Path) -> pd.DataFrame:
    tables = []
    for video, truth, k in cases(folder):
        if not tables:  # compile before timing
            ldt.compare(video, k, **QUIET)
        tables.append(ldt.compare(video, k, true_labels=truth, **QUIET).table)
        plt.close("all")
    return pd.concat(tables).groupby(["model", "scheme"], sort=False).mean()


def timed_fit(video: np.ndarray | xr.DataArray, n_layers: int) -> tuple[ldt.Fit, float]:
    began = time.process_time()
    return ldt.fit(video, n_layers, **QUIET), time.process_time() - began


def missing(folder: Path) -> pd.DataFrame:
    rows = []
    for seed, (video, truth, k) in enumerate(cases(folder, "plain-*.npz")):
        lost = np.random.default_rng(seed).random(video.shape) < 0.2
        holed = xr.DataArray(np.where(lost, np.nan, video), dims=("time", "row", "col"))
        if not rows:  # compile before timing
            ldt.fit(holed, k, **QUIET)
        (whole, quick), (fit, slow) = timed_fit(video, k), timed_fit(holed, k)
        filled = fit.reconstruct()
        by_pixel = pd.DataFrame(holed.values.reshape(len(video), -1))
        guesses = {
            "reconstruct": filled["mean"].values,
            "pixel's mean": np.nanmean(holed, axis=0),
            "linear in time": by_pixel.interpolate(limit_direction="both").values.reshape(
                video.shape
            ),
        }
        covered = (filled["lower"].values < video) & (video < filled["upper"].values)
        rows.append(
            {
                "Rand index, complete": rand_index(whole.labels, truth),
                "Rand index, with gaps": rand_index(fit.labels, truth),
                **{
                    f"RMSE, {name}": np.mean((x - video)[lost] ** 2) ** 0.5
                    for name, x in guesses.items()
                },
                "within the 90% interval": covered[lost].mean(),
                "time with gaps / complete": slow / quick,
            }
        )
    return pd.DataFrame(rows).mean().to_frame("mean")


def forecast(folder: Path, ahead: int = 10) -> pd.DataFrame:
    """The share of the last frames' values inside the intervals of a fit to the earlier ones."""
    long = (ldt.datasets.simulate(3, frames=200, state_dim=4, random_seed=s) for s in range(5))
    sources = {
        "simulated, T=200, n=4": [(scene["video"].values, 3, 4) for scene in long],
        "files": [(video, k, None) for video, _, k in cases(folder, "plain-*.npz")],
    }
    rows = {}
    for name, source in sources.items():
        shares = []
        for video, k, n in source:
            found = ldt.fit(video[:-ahead], k, state_dim=n, **QUIET).forecast(ahead)
            later = video[-ahead:]
            shares.append(
                np.mean((found["lower"].values < later) & (later < found["upper"].values))
            )
        rows[name] = np.mean(shares), min(shares), max(shares)
    return pd.DataFrame(rows, ["mean", "lowest", "highest"]).T


def mixing() -> pd.DataFrame:
    """The LDT at its true parameters, on 32×32×8 simulated video, with two chains of 2,000."""
    scene = ldt.datasets.simulate(2, shape=(32, 32), frames=8, state_dim=2, random_seed=0)
    fields = ("transition", "state_cov", "initial_mean", "initial_cov", "loadings")
    rows = {}
    for name, extra_var in (("weak data", 400.0), ("strong data", 0.0)):
        noise = np.random.default_rng(0).normal(0, extra_var**0.5, scene["video"].shape)
        params = ldt.Params(
            **{x: scene[x] for x in fields}, noise_var=scene["noise_var"] + extra_var
        )
        model = ldt.ldt_model(scene["video"] + noise, params, ldt.LabelPrior(0.85))
        for update in ("site", "cluster"):
            idata = pm.sample(2000, model=model, chains=2, mrf={"label_update": update}, **SAMPLE)
            ess = float(az.ess(idata.posterior["labels"].mean(["row", "col"]).values))
            rows[name, update] = ess, ess / idata.posterior.attrs["sampling_time"]
    return pd.DataFrame(rows, ["ESS of a layer's size", "per second"]).T


def summary() -> pd.DataFrame:
    """Two chains of 200 draws at 110×160×60."""
    scene, rows = ldt.datasets.rings(3, shape=(110, 160), random_seed=0), {}
    for model in ("hierarchical", "ldt", "aldt"):
        fit = ldt.fit(scene["video"], 3, model=model, init=scene["labels"], max_iter=2, **QUIET)
        options = {"initvals": {"labels": fit.labels}, "var_names": ["labels"], "chains": 2}
        idata = pm.sample(200, tune=40, model=fit.to_pymc(), **options, **SAMPLE)
        began = time.perf_counter()
        ldt.diagnostics.summary(idata)
        seconds = time.perf_counter() - began
        rows[model] = seconds, seconds / idata.posterior.attrs["sampling_time"]
    return pd.DataFrame(rows, ["seconds", "share of the sampling time"]).T


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    studies = parser.add_subparsers(required=True)
    for study in (calibration, schemes, missing, forecast, mixing, summary):
        command = studies.add_parser(study.__name__)
        command.set_defaults(study=study)
        if study not in (mixing, summary):
            command.add_argument("folder", type=Path)
    args = vars(parser.parse_args())
    warnings.simplefilter("ignore", ConvergenceWarning)
    print(args.pop("study")(**args).to_string(float_format="%.4g"))


if __name__ == "__main__":
    main()
