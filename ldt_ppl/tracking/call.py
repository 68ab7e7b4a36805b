"""`track`."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import xarray as xr

from ldt_ppl.checks import (
    MAX_LAYERS,
    Seed,
    generator,
    label_image,
    real_array,
    whole_number,
    yes_or_no,
)
from ldt_ppl.errors import ConvergenceWarning, InputError
from ldt_ppl.fitting import em
from ldt_ppl.fitting.plan import check_layers
from ldt_ppl.fitting.prepare import find_corrections, fitted_and_searched, steadied
from ldt_ppl.fitting.schemes import Gibbs
from ldt_ppl.labels.prior import label_frames
from ldt_ppl.models.moving.model import MODEL
from ldt_ppl.models.state import Problem
from ldt_ppl.params import Params
from ldt_ppl.record import FitRecord
from ldt_ppl.runtime.hooks import warn
from ldt_ppl.runtime.memory import require_memory
from ldt_ppl.runtime.progress import Report, reporting
from ldt_ppl.runtime.threads import serial_blas
from ldt_ppl.tracking import start
from ldt_ppl.tracking.cells import describe
from ldt_ppl.tracking.shaking import moved, shifts_between
from ldt_ppl.tracking.tracks import Track, params_of, theta_of
from ldt_ppl.video.footage import VIDEO_DIMS, Footage, check_footage, described, video_array
from ldt_ppl.video.grid import Lattice

FEWEST_FRAMES = 4


def track(
    video: Any,
    n_layers: int | Literal["auto"] = "auto",
    *,
    mask: Any = None,
    init: Any = None,
    max_iter: int = 100,
    tol: float | None = None,
    draws: int = 5,
    chains: int = 2,
    random_seed: Seed = None,
    progressbar: bool = True,
    correct: bool = True,
) -> Track:
    """Split a video into layers that move, so that each frame has labels of its own.

    A layer keeps its number throughout, and may enter or leave. Where moving explains the video
    little better, the labels hold still. Ctrl-C during EM returns its last whole iteration.

    Parameters
    ----------
    video : array_like, shape (time, row, col[, channel])
        As for `fit`.
    n_layers : int or "auto", default "auto"
        How many layers there are in the whole clip. With "auto", `init` gives it or it is found.
    mask : array_like of bool, shape (row, col), optional
        True for pixels to leave out. Their label is -1.
    init : array_like of int, Fit or Track, optional
        Labels to start from, which set the layers' numbers: ([time, ]row, col) with -1 where
        unknown, or those of a fit. A track of this video is continued.
    max_iter : int, default 100
        The most EM iterations to run.
    tol : float, optional
        As for `fit`. By default, 0.005 nats for each value and iteration.
    draws : int, default 5
        Draws in each chain of `Track.idata`. Each takes a byte for every frame and pixel.
    chains : int, default 2
        Chains in the last E-step.
    random_seed : int or numpy.random.Generator, optional
        The same seed gives the same result.
    progressbar : bool, default True
        Whether to show progress in a terminal or a notebook.
    correct : bool, default True
        Allow for the camera's flaws, as `fit` does. What passes is kept.

    Returns
    -------
    Track
        The labels of every frame, and a model of each layer.

    Raises
    ------
    InputError
        If the video or an option can't be used.
    TooLargeError
        If the job would need more memory than there is.

    Examples
    --------
    >>> patch = ldt.datasets.drifting(2, shape=(32, 48), frames=20, random_seed=0)["video"]
    >>> ldt.track(patch, 2, random_seed=0).labels.dims
    ('time', 'row', 'col')
    """
    limits = em.Limits.checked(max_iter, MODEL.tol if tol is None else tol, draws, chains)
    rng, array = generator(random_seed), video_array(video)
    k: Any = None if isinstance(n_layers, str) and n_layers == "auto" else n_layers
    _check_memory(array.shape, 2 if k is None else whole_number(k, "n_layers"), limits)
    if isinstance(init, Track | FitRecord) and mask is None:
        same = np.array_equal(init.video, array, equal_nan=True)
        mask = (init.labels.values < 0).reshape(-1, *array.shape[1:3])[0] if same else None
    footage = check_footage(video, mask)
    k = k and check_layers(k, footage)
    if (frames := footage.seen().reshape(len(array), -1).any(axis=1).sum()) < FEWEST_FRAMES:
        raise InputError(f"{frames} frames are too few to track. Pass at least {FEWEST_FRAMES}.")
    given, k = (None, k) if init is None else _given_labels(init, footage, k)
    corrections = find_corrections(footage, yes_or_no(correct, "correct"), False, passers=False)
    with reporting(progressbar) as report, serial_blas():
        earlier = init if isinstance(init, Track) else None
        steady = steadied(footage, corrections)
        shifts = np.empty((0, 2)) if steady is footage else shifts_between(steady, footage)
        if given is not None and (given != given[0]).any():
            given = moved(given, -shifts, footage.inside)
        result = _solve(
            *fitted_and_searched(steady, corrections), k, given, earlier, limits, rng, report
        )
    if len(shifts):
        for x in (result.labels, result.label_probs, result.idata["posterior"].dataset["labels"]):
            x.values = moved(x.values, shifts, footage.inside)
    result = replace(result, video=described(video, footage.video), corrections=corrections)
    if not result.converged:
        stop = (
            "was interrupted" if result.history.attrs["stop"] == "interrupted" else "hit max_iter"
        )
        warn(
            f"EM {stop} before it converged. To go on, pass this track as init=.",
            ConvergenceWarning,
        )
    if empty := np.flatnonzero(result.areas.sum("time") == 0).tolist():
        warn(f"The layers {empty} are in no frame. Ask for fewer layers.", ConvergenceWarning)
    return result


def _check_memory(shape: tuple[int, ...], k: int, limits: em.Limits) -> None:
    """Refuse, from the shape alone, a clip that would not fit in memory."""
    per_site = 260 + 48 * min(k, MAX_LAYERS) + 2 * limits.chains * limits.draws
    require_memory(
        per_site * np.prod(shape[:3], dtype=float) + 60 * np.prod(shape, dtype=float),
        f"Tracking {'×'.join(map(str, shape))} values",
        "Read fewer frames or smaller ones (--frames, --max-side).",
    )


def _given_labels(init: Any, footage: Footage, k: int | None) -> tuple[np.ndarray, int]:
    """`init` as (time, row, col) labels, and the number of layers."""
    shape, fitted = footage.video.shape[:3], isinstance(init, Track | FitRecord)
    if isinstance(init, Params):
        raise InputError("init is the Params of fixed layers. Pass their Fit, or labels.")
    if fitted and k not in (None, init.n_layers):
        raise InputError(f"init has {init.n_layers} layers, but n_layers is {k}. Make them agree.")
    if isinstance(init, Track) and init.video.shape != footage.video.shape:
        raise InputError(
            f"init tracks a video of shape {init.video.shape}, but this one has "
            f"{footage.video.shape}. Pass the labels of one of its frames."
        )
    value = init.labels if fitted else init
    labels = (label_frames if real_array(value, "init").ndim == 3 else label_image)(
        value, "init", k or MAX_LAYERS
    )
    if labels.shape not in (shape, shape[1:]):
        raise InputError(f"init has shape {labels.shape}. Pass labels of {shape[1:]} or {shape}.")
    labels = np.broadcast_to(np.where(footage.inside, labels, np.int8(-1)), shape)
    k = k or (init.n_layers if fitted else max(int(labels.max()) + 1, 1))
    if not fitted and (unused := np.setdiff1d(np.arange(k), labels)).size:
        raise InputError(f"init has no pixel in layer {unused[0]}. Give each of {k} layers some.")
    return labels, k


def _solve(
    footage: Footage,
    searched: Footage,
    k: Any,
    given: np.ndarray | None,
    earlier: Track | None,
    limits: em.Limits,
    rng: np.random.Generator,
    report: Report,
) -> Track:
    report("Finding a start", 0, None)
    shape, cells = footage.video.shape[:3], describe(searched)
    if given is None:
        seeds, frames = start.explored(searched, k, report), np.arange(shape[0])[:, None, None]
        _check_memory(footage.video.shape, k := int(seeds[0][1].max()) + 1, limits)
        each = (np.where(np.isin(frames, frames[window]), image, -1) for window, image in seeds)
        labels = start.grown(cells, each, k)
    elif (given < 0)[:, footage.inside].any() or not (earlier or (given != given[0]).any()):
        labels = start.grown(cells, [given], k)
    else:
        labels = given
    labels = np.where(footage.inside, labels, np.int8(-1))
    between = earlier.frame_coupling if earlier else start.frame_coupling(labels, footage.edges, k)
    footage = replace(footage, pixel_mean=MODEL.pixel_mean(footage))
    lattice = Lattice(np.broadcast_to(footage.inside, shape))
    problem = Problem.of(footage, lattice, start.label_prior(footage, cells[1], between), k)
    state = MODEL.start(problem, labels, k, 0)
    if earlier:
        state = replace(state, theta=theta_of(earlier.params))
    state, history, idata = em.run(Gibbs(MODEL, problem, state, "site"), state, limits, rng, report)
    probs = state.probs.astype(np.float32).reshape(k, *shape)
    return Track(
        video=xr.DataArray(footage.video),
        labels=xr.DataArray(state.labels(lattice), dims=VIDEO_DIMS[:3], name="labels"),
        label_probs=xr.DataArray(probs, dims=("layer", *VIDEO_DIMS[:3]), name="label_probs"),
        params=params_of(state.theta, footage.pixel_mean),
        frame_coupling=between,
        history=history,
        idata=idata,
    )
