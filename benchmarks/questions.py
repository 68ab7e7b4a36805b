"""Measure the answers to a Bayesian's questions, on generated video.

prior       a prior on a frequency with sample's defaults, ArviZ's plain calls, and a wrong prior
coverage    how often 90% intervals hold the frequency and the response (--count N)
smooth      the same in smooth noise, where the errors of neighbouring pixels are correlated
compare     where az.compare puts the true number of layers (--count N, --frames N)
predictive  the time and the variety of a prior predictive
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import xarray as xr
from scipy import ndimage, signal, stats

import ldt_ppl as ldt

QUIET = {"random_seed": 0, "progressbar": False}
PRIOR = {"frequency": partial(pm.Normal, mu=12, sigma=2)}


def pulsing(hz: float, side: int, rng: np.random.Generator, size: float = 1.0) -> xr.DataArray:
    """80 frames of smooth noise at 100 a second, with a pulse in step of `size` times its sd."""
    noise = ndimage.gaussian_filter(rng.normal(size=(80, side, side)), 1, axes=(1, 2))
    pulse = size * np.sin(2 * np.pi * (hz * np.arange(80) / 100 + rng.random()))
    return xr.DataArray(noise / noise.std() + pulse[:, None, None], attrs={"fps": 100.0})


def waving(hz: float, side: int, rng: np.random.Generator) -> xr.DataArray:
    """As `pulsing`, but the pulse travels, and each pixel has slow noise of its own."""
    noise = signal.lfilter([0.75**0.5], [1, -0.5], rng.normal(size=(90, side, side)), axis=0)[10:]
    turns = hz * np.arange(80)[:, None, None] / 100 + rng.random() + np.arange(side) / 30
    return xr.DataArray(noise + np.sin(2 * np.pi * turns), attrs={"fps": 100.0})


def fourier_peak(video: xr.DataArray) -> float:
    trace = video.values.mean(axis=(1, 2))
    return np.abs(np.fft.rfft(trace - trace.mean(), 100_000)).argmax() / 1000


def interval(draws: xr.DataArray) -> np.ndarray:
    """The 5%, 50% and 95% points."""
    return np.quantile(draws, [0.05, 0.5, 0.95], method="weibull")


def prior_rows(count: int) -> Iterator[str]:
    fit = ldt.fit(video := pulsing(12.3, 16, np.random.default_rng(0)), 1, **QUIET)
    began = time.process_time()
    idata = fit.sample(priors=PRIOR, cores=1, **QUIET)
    yield f"{time.process_time() - began:.0f} CPU seconds"
    found = interval(idata["posterior"]["frequency"]).round(3)
    yield f"12.3 Hz is put at {found}; the Fourier peak is at {fourier_peak(video)}"
    began = time.process_time()
    yield az.summary(idata, ci_prob=0.9, round_to=3).to_string()
    az.plot_trace(idata)
    plt.gcf().canvas.draw()
    yield f"az.summary and az.plot_trace: {time.process_time() - began:.1f} CPU seconds"
    weak = ldt.fit(pulsing(12.3, 8, np.random.default_rng(0), 0.5), 1, state_dim=0, **QUIET)
    for mu, sigma in ((12, 2), (12.8, 0.05)):
        priors = {"frequency": partial(pm.Normal, mu=mu, sigma=sigma)}
        draws = weak.sample(100, tune=20, chains=1, priors=priors, **QUIET)["posterior"]
        yield f"A weak pulse under N({mu}, {sigma}): {interval(draws['frequency']).round(2)}"


def coverage_rows(scene: Callable[..., xr.DataArray], count: int) -> Iterator[str]:
    """Each recording has a pulse, and a light that it answers with a lag.

    The frequency is drawn from the prior. Each pixel has a gain of its own. The rivals are the
    Fourier peak, and a regression of the mean trace on the light, with Student's interval.
    """
    held, errors = [], []
    for done, rng in enumerate(np.random.default_rng(0).spawn(count), 1):
        video = scene(hz := rng.normal(12, 2), 8, rng)
        light, kept = (np.arange(80) + rng.integers(40)) // 20 % 2 * 1.0, rng.uniform(0.3, 0.8)
        change, gains = rng.uniform(1, 3), 1 + 0.2 * rng.normal(size=(8, 8))
        answer = signal.lfilter([1 - kept], [1, -kept], light - light[0])[:, None, None]
        video += change * answer * gains / gains.mean()
        fit = ldt.fit(video, 1, inputs=light, state_dim=0, draws=2, max_iter=6, **QUIET)
        draws = fit.sample(60, tune=3, chains=1, priors=PRIOR, **QUIET)["posterior"]
        found = [interval(draws[name][0, 8:]) for name in ("frequency", "response")]
        line = stats.linregress(light, video.values.mean(axis=(1, 2)))
        found.append(line.slope + np.array([-1.665, 0, 1.665]) * line.stderr)
        (low, middle, high), true = np.transpose(found), np.array([hz, change, change])
        held.append((low < true) & (true < high))
        errors.append([*(middle - true), fourier_peak(video - change * answer) - hz])
        counts, sizes = np.sum(held, axis=0), np.median(np.abs(errors), axis=0).round(3)
        yield (
            f"Of {done}: frequency {counts[0]}, response {counts[1]} (regression {counts[2]}). "
            f"Median errors {sizes[0]} Hz (Fourier {sizes[3]}), {sizes[1]} (regression {sizes[2]})"
        )


def predictive_rows(count: int) -> Iterator[str]:
    video = ldt.datasets.rings(2, shape=(32, 32), frames=40, random_seed=0).video
    graph = ldt.fit(video, 2, **QUIET).with_priors()
    for draws in (1, 100):
        began = time.process_time()
        drawn = pm.sample_prior_predictive(draws, model=graph, random_seed=0)
        yield f"{draws} draws: {time.process_time() - began:.1f} CPU seconds"
    shares = drawn["prior"]["labels"].mean(["row", "col"])
    yield f"A layer's share of the frame (5%, 50%, 95%): {interval(shares).round(2)}"
    sds = drawn["prior_predictive"]["video"].std("time").mean(["row", "col"])
    yield f"A pixel's sd over the source's: {interval(sds / video.std('time').mean()).round(2)}"


def compare_rows(frames: int, count: int) -> Iterator[str]:
    """Level means within two standard errors of the difference."""
    for seed in range(count):
        video, runs = (
            ldt.datasets.rings(2, shape=(16, 16), frames=frames, random_seed=seed).video,
            {},
        )
        for k in (1, 2, 3):
            idata = ldt.fit(video, k, draws=4, **QUIET).sample(40, tune=12, chains=1, **QUIET)
            runs[k] = ldt.diagnostics.add_log_likelihood(idata, by="frame")
        table = az.compare(runs)
        gap, error = abs(table["elpd_diff"][2]), table["dse"][2]
        place = "first" if table.index[0] == 2 else "level" if gap < 2 * error else "behind"
        yield f"{seed}: the true 2 is {place} ({gap:.0f} ± {error:.0f}); order {list(table.index)}"


def main() -> None:
    tables = {"prior": prior_rows, "predictive": predictive_rows}
    tables["compare"] = lambda count: compare_rows(args.frames, count)
    tables |= {
        "coverage": partial(coverage_rows, waving),
        "smooth": partial(coverage_rows, pulsing),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--frames", type=int, default=60)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for row in tables[args.table](args.count):
        print(row, flush=True)


if __name__ == "__main__":
    main()
