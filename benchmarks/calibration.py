"""Measure full Bayes: its calibration, its speed beside NUTS, and its mixing on real footage.

    python benchmarks/calibration.py ranks [--simulations 200]
    python benchmarks/calibration.py nuts
    python benchmarks/calibration.py scenes FILE:LAYERS ... [--frames 60] [--model local]
        [--max-side 64] [--draws 250] [--tune 40]

`ranks` is simulation-based calibration. Parameters and a tiny video are drawn from fixed priors,
and a chain starts from another draw. If it is right, and mixes, the truth's rank among its draws is
uniform. The means have a flat prior, under which any fixed truth will do.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats

import ldt_ppl as ldt

FRAMES, FRAME, N = 8, (3, 4), 2
TUNE, DRAWS, THIN = 30, 9, 8
SEEN = np.arange(FRAMES * 12).reshape(FRAMES, *FRAME) % 41 != 30  # two values are missing


def tiny_graph(model: str) -> pm.Model:
    with pm.Model() as graph:
        a = ldt.StableTransition("transition", 0, 0.5, shape=(2, N, N))
        q, s = (
            ldt.ConjugateInverseWishart(name, 8, 3 * np.eye(N), shape=(2, N, N))
            for name in ("state_cov", "initial_cov")
        )
        r = ldt.ConjugateInverseGamma("noise_var", 4, 4, shape=2)
        x = ldt.StatePaths("states", a, q, np.zeros((2, N)), s, shape=(2, FRAMES, N))
        z = ldt.Potts("labels", [1, 1], 0.6, shape=FRAME)
        rest = {"pixel_mean": ldt.PixelMeans("pixel_mean", shape=FRAME), "seen": SEEN}
        rest["observed"] = pm.Data("frames", np.zeros(SEEN.shape))
        if model == "ldt":
            c = ldt.ConjugateNormal("loadings", shape=(2, *FRAME, N))
            ldt.LayeredVideo("video", z, x, c, r, **rest)
        else:
            scales = ldt.PixelScales("scales", 8.0, shape=FRAME)
            c = ldt.PixelLoadings("loadings", scales, shape=(*FRAME, N))
            terms = ldt.ConjugateNormal("local_terms", 0, 0.08, shape=(2, 40))
            ldt.LocalVideo("video", z, x, c, scales, terms, r, noise_dof=[4.0, 12.0], **rest)
    return graph


def quantities(point: dict[str, np.ndarray]) -> dict[str, float]:
    """Of one pixel and its layer, and free of the basis and of the layers' order."""
    z, at = point["labels"], (1, 1)
    j, local = z[at], "local_terms" in point
    c = point["loadings"][at if local else (j, *at)]
    found = {
        "spectral radius": np.abs(np.linalg.eigvals(point["transition"][j])).max(),
        "trace of A": np.trace(point["transition"][j]),
        "cᵀQc": c @ point["state_cov"][j] @ c,
        "noise": point["noise_var"][j],
        "signal": c @ point["states"][j, 3],
        "mean": point["pixel_mean"][at],
        "area": np.sum(z == j),
    }
    if local:
        found |= {"scale": point["scales"][at], "term": point["local_terms"][j, 18]}
    return found


def ranks(model: str, simulations: int, seed: int = 0) -> dict[str, np.ndarray]:
    graph, rng = tiny_graph(model), np.random.default_rng(seed)
    names = [rv.name for rv in graph.basic_RVs]
    from_prior = pm.compile([], graph.basic_RVs, random_seed=seed, mode="FAST_COMPILE")
    step, found = ldt.Conjugate(graph.free_RVs, model=graph), []
    for _ in range(simulations):
        truth, point = (
            dict(zip(names, map(np.nan_to_num, from_prior()), strict=True)) for _ in "ab"
        )
        graph["frames"].set_value(truth["video"])
        step.setup_chain(rng, tune=TUNE, draws=DRAWS * THIN)
        rows = [quantities(truth)]
        for sweep in range(1 - TUNE, DRAWS * THIN + 1):
            point = step.step(point)[0]
            rows += [quantities(point)] if sweep > 0 and sweep % THIN == 0 else []
        values = np.array([list(row.values()) for row in rows])
        values += 1e-9 * rng.random(values.shape)  # areas tie
        found.append(np.sum(values[1:] < values[0], axis=0))
    return dict(zip(rows[0], np.transpose(found), strict=True))


def rank_rows(args: argparse.Namespace) -> Iterator[str]:
    yield "| Model | Quantity | How often each rank came up | p (χ²) |\n|---|---|---|---|"
    for model in ("ldt", "local"):
        for name, found in ranks(model, args.simulations).items():
            counts = np.bincount(found, minlength=DRAWS + 1)
            yield f"| {model} | {name} | {counts} | {stats.chisquare(counts).pvalue:.3f} |"


def stock_priors(graph: pm.Model) -> dict[str, Callable]:
    """The priors of `graph` from PyMC's own distributions, but for the truncations."""

    def given(name: str) -> list[np.ndarray]:
        return [x.eval(mode="FAST_COMPILE") for x in graph[name].owner.inputs[2:4]]

    def inverse_wishart(name: str, dims: tuple[str, ...]) -> Any:
        nu, scale = given(name)
        (k, n, _), below = scale.shape, np.tril_indices(scale.shape[1], -1)
        lengths = pm.ChiSquared(f"{name}_lengths", nu - np.arange(n), shape=(k, n)) ** 0.5
        root = (lengths[..., None] * np.eye(n))[:, *below].set(
            pm.Normal(f"{name}_below", shape=(k, len(below[0])))
        )
        return pm.Deterministic(name, scale @ pt.linalg.inv(root @ root.mT), dims=dims)

    return {
        "transition": partial(pm.Normal, sigma=given("transition")[1]),
        "state_cov": inverse_wishart,
        "initial_cov": inverse_wishart,
        "noise_var": partial(pm.InverseGamma, alpha=1, beta=given("noise_var")[1]),
        "loadings": pm.Normal,
        "pixel_mean": pm.Flat,
    }


def nuts_rows(args: argparse.Namespace) -> Iterator[str]:
    """CPU time after tuning; the median over the layers of the peak frequency's ESS."""
    video = ldt.datasets.simulate(2, shape=(32, 32), frames=60, state_dim=4, random_seed=0)["video"]
    fit, rates, peaks = ldt.fit(video, 2, model="ldt", state_dim=4, random_seed=0), [], []
    ours = partial(fit.sample, 600, chains=1, cores=1, random_seed=0, progressbar=False)
    graph = fit.with_priors(stock_priors(fit.with_priors()))
    last = fit.sample(1, chains=1, keep=True, random_seed=0, progressbar=False)["posterior"]
    start = {rv.name: last[rv.name].values[0, 0] for rv in graph.free_RVs if rv.name in last}
    options = {"chains": 1, "random_seed": 0, "quiet": True, "compute_convergence_checks": False}
    theirs = partial(pm.sample, 200, tune=200, model=graph, initvals=start, **options)
    for run in (ours, theirs):
        clock: list[float] = []
        idata = run(callback=lambda trace, draw, clock=clock: clock.append(time.process_time()))
        peaks.append(x := ldt.diagnostics.dynamics(idata)["peak_frequency"].values)
        ess = np.median([az.ess(layer) for layer in x.transpose(2, 0, 1)])
        rates.append(ess / (clock[-1] - clock[-1 - x.shape[1]]))
    gap = np.abs(peaks[0].mean(axis=1) - peaks[1].mean(axis=1)) / peaks[0].std(axis=1)
    yield "| Work | Ours | NUTS | Ratio | Largest gap in the means |\n|---|---|---|---|---|"
    yield (
        f"| Effective draws a second of the frequency, 32×32×60, n=4 | {rates[0]:.0f} "
        f"| {rates[1]:.2f} | {rates[0] / rates[1]:.0f}× | {gap.max():.2f} sd |"
    )


def scene_rows(args: argparse.Namespace) -> Iterator[str]:
    """The worst layer's R-hat and ESS. A rhythm or a drift counts where most draws have one."""
    names = ["correlation_time", "peak_frequency", "drift", "area", "noise_var"]
    yield f"| Scene | {' | '.join(names)} | CPU s |\n" + "|---" * 7 + "|"
    for path, _, layers in (scene.rpartition(":") for scene in args.scenes):
        video = ldt.read_video(path, max_side=args.max_side, frames=slice(args.frames))
        fit, cells = ldt.fit(video, int(layers), model=args.model, random_seed=0), []
        began = time.process_time()
        idata = fit.sample(args.draws, tune=args.tune, cores=1, random_seed=0, progressbar=False)
        seconds, found = time.process_time() - began, idata["posterior"]
        for name in names:
            x = np.nan_to_num(found.get(name, np.zeros((1, 1))))
            x = np.moveaxis(x.reshape(*x.shape[:2], -1), 2, 0)
            x = [y for y in x if np.ptp(y) and np.mean(y != 0) > 0.5]
            r_hat, ess = ([float(judge(y)) for y in x] for judge in (az.rhat, az.ess))
            cells.append(f"{max(r_hat):.2f}, {min(ess):.0f}" if x else "")
        yield f"| {Path(path).stem} | {' | '.join(cells)} | {seconds:.0f} |"


def main() -> None:
    tables = {"ranks": rank_rows, "nuts": nuts_rows, "scenes": scene_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("scenes", nargs="*", metavar="FILE:LAYERS")
    parser.add_argument("--simulations", type=int, default=200)
    parser.add_argument("--frames", type=int, default=60)
    parser.add_argument("--model", default="local")
    for name, default in (("max-side", 64), ("draws", 250), ("tune", 40)):
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ldt.errors.ConvergenceWarning)
    for row in tables[args.table](args):
        print(row, flush=True)


if __name__ == "__main__":
    main()
