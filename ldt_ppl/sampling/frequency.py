"""Priors on the frequency and the damping of one rhythm in each layer, in the video's units."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from ldt_ppl import models
from ldt_ppl.distributions.base import Tensor
from ldt_ppl.distributions.priors import ConjugateNormal
from ldt_ppl.errors import InputError
from ldt_ppl.models.paths import PATHS
from ldt_ppl.models.start import least_squares
from ldt_ppl.models.state import Point, Theta
from ldt_ppl.params import DYNAMICS, OF_LINES
from ldt_ppl.record import FitRecord
from ldt_ppl.sampling.start import Start
from ldt_ppl.statespace.stable import radius
from ldt_ppl.video.coordinates import frame_rate
from ldt_ppl.video.footage import clip_edges

type Prior = Callable[..., Tensor]

# Variables that only serve to make up the lines.
HELPERS = ("other_lines", "new_amplitude", "apparent_frequency", "line_error")
FAINT = 0.01  # of the noise's sd: the amplitude with which a new line or state starts


def declared(prior: Prior, name: str, dims: tuple[str, ...]) -> Tensor:
    drawn = prior(name, dims=dims)
    if drawn not in pm.modelcontext(None).free_RVs or drawn.ndim != len(dims):
        raise InputError(
            f"The prior on the {name} must return a free variable with the dims that it is "
            "given, as functools.partial(pm.Gamma, mu=12, sigma=2) does."
        )
    return drawn


def median(drawn: Tensor) -> np.ndarray:
    return np.median(pm.draw(drawn, 51, random_seed=0, mode="FAST_COMPILE"), axis=0)


def supported(drawn: Tensor, found: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """The values `found`, where the variable's prior allows them."""
    density = pm.draw(pm.logp(drawn, found, False), random_seed=0, mode="FAST_COMPILE")
    return np.where(np.isfinite(density), found, otherwise)


def default_lines(start: Start, name: str, dims: tuple[str, ...]) -> Tensor:
    """Declare the lines' frequencies near the fitted ones. Returns what the pixels show of them.

    That differs from them by an error, which comes from the noise that the pixels share.
    """
    fitted, (sd, excess) = start.params.line_frequency.values, start.line_noise
    there = np.nonzero(start.params.line_amplitude.values)
    apparent = ConjugateNormal("apparent_frequency", fitted, 1 / start.frames, dims=dims)
    error = (sd * excess**0.5)[there] * pm.Normal("line_error", shape=len(there[0]))
    pm.Deterministic(name, apparent[there].inc(error), dims=dims)
    return apparent


def apparent_lines(start: Start, lines: Tensor) -> Tensor:
    """Add that error to frequencies that have a prior of their own.

    It is centred on them in part, by the share that makes the two independent in the posterior.
    """
    fitted, (sd, excess) = start.params.line_frequency.values, start.line_noise
    there = np.nonzero(excess)
    if not len(there[0]):
        return lines
    spread, share = (sd * excess**0.5)[there], (excess / (1 + excess))[there]
    centre = (lines[there] - fitted[there]) * (share / spread)
    return lines[there].inc(spread * (pm.Normal("line_error", centre) - centre))


def rhythm_prior(
    fit: FitRecord, frequency: Prior | None, damping: Prior | None
) -> "FrequencyPrior | ModePrior | None":
    if (frequency or damping) and "line_frequency" not in models.named(fit.model).parameters:
        raise InputError(
            f"The {fit.model} model has no spectral lines or modes for a prior on a frequency or a "
            "damping. Fit the local or the hierarchical model."
        )
    if damping:
        return ModePrior(fit, frequency, damping)
    return FrequencyPrior(fit, frequency) if frequency else None


class FrequencyPrior:
    """A prior on the frequency of the line that is nearest to its median.

    A layer in which the fit found no line gets one whose amplitude is drawn too, so that the chains
    can look for a faint rhythm.

    `fit` has those new lines. Once both variables are declared, `start` is where chains begin.
    """

    def __init__(self, fit: FitRecord, prior: Prior) -> None:
        if fit.params.line_frequency is None and len(clip_edges(fit.video)) > 2:
            raise InputError(
                "A prior on the frequency is for a rhythm that keeps its phase, which none does "
                "across clips. Fit one clip, or give the damping a prior too."
            )
        lines = fit.params.line_frequency, fit.params.line_amplitude
        frequency, amplitude = (
            np.zeros((fit.n_layers, 1)) if x is None else np.array(x) for x in lines
        )
        self.new, self.prior = np.flatnonzero(~amplitude.any(axis=1)), prior
        self.sds = np.sqrt(fit.params.noise_var.values[self.new])
        frequency[self.new, 0], amplitude[self.new, 0] = 0.25, FAINT * self.sds
        params = replace(fit.params, line_frequency=frequency, line_amplitude=amplitude)
        self.fit, self.there = replace(fit, params=params), amplitude > 0
        self.start: Point = {}

    def priors(self) -> dict[str, Prior]:
        new = {"line_amplitude": self.amplitude} if len(self.new) else {}
        return {"line_frequency": self.frequency, **new}

    def amplitude(self, name: str, dims: tuple[str, ...]) -> Tensor:
        fitted = self.fit.params.line_amplitude.values
        self.start["new_amplitude"] = fitted[self.new, 0]
        drawn = pm.HalfNormal("new_amplitude", self.sds)
        return pm.Deterministic(name, pt.as_tensor(fitted)[self.new, 0].set(drawn), dims=dims)

    def frequency(self, name: str, dims: tuple[str, ...]) -> Tensor:
        rate, fitted = frame_rate(self.fit.video) or 1.0, self.fit.params.line_frequency.values
        drawn, layers = declared(self.prior, "frequency", dims[:1]), np.arange(len(fitted))
        middle = median(drawn)
        own = np.where(self.there, np.abs(fitted * rate - middle[:, None]), np.inf).argmin(axis=1)
        found = supported(drawn, fitted[layers, own] * rate, middle)
        self.start["frequency"] = np.where(np.isin(layers, self.new), middle, found)
        lines = pt.as_tensor(fitted)[layers, own].set(drawn / rate)
        others = np.nonzero(self.there & (np.arange(fitted.shape[1]) != own[:, None]))
        if len(others[0]):
            sigma = 1 / len(self.fit.video)
            lines = lines[others].set(pm.Normal("other_lines", fitted[others], sigma))
        return pm.Deterministic(name, lines, dims=dims)


class ModePrior:
    """Priors on one damped oscillation, which each layer's first two states hold.

    Their block of the transition is exp(-damping) times a rotation by the frequency. They start as
    the layer's line or oscillating mode that is nearest to the frequency's median or, if that has
    no prior, as the strongest. The other states keep the dynamics that their fitted paths show.
    """

    def __init__(self, fit: FitRecord, frequency: Prior | None, damping: Prior) -> None:
        self.rate, self.damping = frame_rate(fit.video) or 1.0, damping
        self.frequency = frequency or partial(pm.Uniform, lower=0, upper=self.rate / 2)
        with pm.Model(model=None, coords={"layer": range(fit.n_layers)}):
            wanted = median(declared(self.frequency, "frequency", ("layer",))) / self.rate
        theta, k, frames = Theta.of(vars(fit.params)), fit.n_layers, len(fit.video)
        x = np.empty((k, frames, 0)) if fit.states is None else fit.states.values
        amplitudes, rng = theta.lines.amplitude.reshape(k, -1).copy(), np.random.default_rng(0)
        faint = FAINT * np.sqrt(theta.noise_var)[:, None, None]
        self.poles, pairs, more = np.empty(k, complex), np.empty((k, frames, 2)), False
        for j in range(k):
            lines = np.exp(2j * np.pi * np.r_[theta.lines.frequency.reshape(k, -1)[j], wanted[j]])
            sizes = np.r_[amplitudes[j], faint[j, 0]]
            poles, vectors = np.linalg.eig(theta.dynamics.transition[j])
            paths = np.c_[
                lines ** np.arange(frames)[:, None] * sizes, 2 * x[j] @ np.linalg.pinv(vectors).T
            ]
            poles = np.r_[lines * np.exp(-1 / frames), poles]
            usable = np.r_[amplitudes[j] > 0, False, poles[len(lines) :].imag > 0]
            misfit = (
                np.abs(np.angle(poles) / (2 * np.pi) - wanted[j])
                if frequency
                else -paths.std(axis=0)
            )
            best = np.where(usable, misfit, np.inf).argmin() if usable.any() else len(lines) - 1
            amplitudes[j, best : best + 1], more = 0.0, more or bool(best < len(lines))
            self.poles[j], pairs[j] = (
                poles[best],
                np.c_[paths[:, best].real, paths[:, best].imag] / 2**0.5,
            )
        rest, sizes, _ = np.linalg.svd(x - pairs @ np.linalg.pinv(pairs) @ x, full_matrices=False)
        rest = (rest * sizes[:, None])[..., : x.shape[2] - 2 * (not more)]
        x = np.concatenate([pairs, rest], axis=2)
        x += faint * rng.standard_normal(x.shape)
        dynamics = least_squares(x, clip_edges(fit.video))
        self.others = dynamics.transition[:, 2:, 2:]
        self.others = self.others / np.maximum(radius(self.others), 1)[:, None, None]
        new: dict[str, Any] = dict(zip(DYNAMICS, dynamics.arrays(), strict=True))
        new |= {"line_amplitude": amplitudes} if amplitudes.any() else dict.fromkeys(OF_LINES)
        params, states = replace(fit.params, **new), xr.DataArray(x, dims=PATHS)
        self.fit = replace(fit, params=params, states=states)
        self.start: Point = {}

    def priors(self) -> dict[str, Prior]:
        return {"transition": self.transition}

    def transition(self, name: str, dims: tuple[str, ...]) -> Tensor:
        logs, drawn = np.log(self.poles) * self.rate, {}
        found = {"frequency": logs.imag / (2 * np.pi), "damping": np.abs(logs.real)}
        for key, prior in (("frequency", self.frequency), ("damping", self.damping)):
            drawn[key] = declared(prior, key, dims[:1])
            self.start[key] = supported(drawn[key], found[key], median(drawn[key]))
        angle = 2 * np.pi / self.rate * drawn["frequency"][:, None, None]
        turn = pt.cos(angle) * np.eye(2) + pt.sin(angle) * np.array([[0.0, -1.0], [1.0, 0.0]])
        block = pt.exp(-drawn["damping"] / self.rate)[:, None, None] * turn
        whole = pt.as_tensor(np.pad(self.others, [(0, 0), (2, 0), (2, 0)]))
        return pm.Deterministic(name, whole[:, :2, :2].set(block), dims=dims)
