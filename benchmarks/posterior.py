"""How far the posterior can be trusted, and how the schemes compare.

    python benchmarks/posterior.py schemes DIR        every model under both kinds of EM
    python benchmarks/posterior.py clips              what several short clips gain
    python benchmarks/posterior.py mixing             cluster against single-site updates
    python benchmarks/posterior.py summary            the cost of our summary

DIR holds .npz files with `video` and `labels`.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
from scipy.optimize import linear_sum_assignment

import ldt_ppl as ldt
from ldt_ppl.errors import ConvergenceWarning

QUIET = {"random_seed": 0, "progressbar": False}
SAMPLE = {"random_seed": 0, "quiet": True, "compute_convergence_checks": False, "cores": 1}


def cases(folder: Path) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as case:
            yield case["video"], case["labels"], int(case["labels"].max()) + 1


def schemes(folder: Path) -> pd.DataFrame:
    tables, models = [], ("local", "hierarchical", "ldt", "aldt")
    options = {"pairs": list(product(models, ("gibbs", "variational"))), **QUIET}
    for video, truth, k in cases(folder):
        if not tables:  # compile before timing
            ldt.compare(video[:, :16, :16], k, **options)
        tables.append(ldt.compare(video, k, true_labels=truth, **options).table)
        plt.close("all")
    return pd.concat(tables).groupby(["model", "scheme"], sort=False).mean()


def clips() -> pd.DataFrame:
    """The mean error of A's eigenvalues, from five clips of one simulated scene, over 20 seeds."""
    rows = []
    for seed in range(20):
        scene = ldt.datasets.simulate(2, shape=(32, 32), frames=500, random_seed=seed)
        parts = [scene["video"][100 * i :][:n] for i, n in enumerate([12, 40, 18, 25, 32])]
        videos = {
            "joined": ldt.join_clips(parts),
            "the longest": parts[1],
            "as one clip": np.concatenate(parts),
        }
        truth, row = np.linalg.eigvals(scene["transition"].values), {}
        for name, video in videos.items():
            fit = ldt.fit(video, 2, state_dim=4, init=scene["labels"], draws=1, **QUIET)
            gaps = np.abs(np.linalg.eigvals(fit.params.transition)[:, None] - truth[..., None])
            row[name] = np.mean([gap[linear_sum_assignment(gap)] for gap in gaps])
        rows.append(row)
    return pd.DataFrame(rows).agg(["mean", "sem"]).T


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
    for study in (schemes, clips, mixing, summary):
        command = studies.add_parser(study.__name__)
        command.set_defaults(study=study)
        if study is schemes:
            command.add_argument("folder", type=Path)
    args = vars(parser.parse_args())
    warnings.simplefilter("ignore", ConvergenceWarning)
    print(args.pop("study")(**args).to_string(float_format="%.4g"))


if __name__ == "__main__":
    main()
