"""The PyMC graph of the labels that `monitor` finds."""

from typing import Any

import numpy as np
import pymc as pm

from ldt_ppl.errors import InputError
from ldt_ppl.monitoring.look import DOF
from ldt_ppl.monitoring.smoothing import IN_TIME, couplings
from ldt_ppl.monitoring.sources import feed_of
from ldt_ppl.monitoring.watch import FALSE_ALARM_RATE, Watch
from ldt_ppl.record import FitRecord
from ldt_ppl.runtime.hooks import in_float64
from ldt_ppl.runtime.memory import require_memory
from ldt_ppl.sampling import MovingVideo, Potts
from ldt_ppl.video.grid import NEAR


def monitor_model(fit: FitRecord, new_frames: Any) -> pm.Model:
    """Build the PyMC model of what passes through some frames of a fitted scene.

    It is the model that `Fit.monitor` starts from, before the frames have taught it anything.

    Parameters
    ----------
    fit : Fit
        A fit of the scene.
    new_frames : array_like, iterable of frames, or path
        As in `Fit.monitor`.

    Returns
    -------
    pymc.Model
        Its one free variable is `labels` (time, row, col): 0 where a value stays, and 1 where it
        passes. Its `video` is the steadied frames, as brightness and differences of colour.

    Raises
    ------
    InputError
        If the frames don't suit the fit.

    Examples
    --------
    >>> with ldt.monitor_model(fit, video[:5]):
    ...     passing = pm.sample(5, tune=5, chains=1).posterior["labels"].mean(["chain", "draw"])
    """
    feed, watch = feed_of(fit, new_frames), Watch(fit, FALSE_ALARM_RATE, False)
    require_memory(400.0 * (feed.length or 0) * fit.labels.size, "This model", "Use fewer frames.")
    watcher, look = watch.watcher, watch.watcher.look
    if not (frames := [watcher.steadied(watch.levels.of(frame)) for frame in feed.frames]):
        raise InputError("new_frames is empty. Pass at least one frame.")
    coupling = np.full((3, len(frames), *fit.labels.shape), IN_TIME)
    for t, (values, _) in enumerate(frames):
        coupling[1, t], coupling[0, t] = couplings(values - look.mean, watcher.edges)
    video = np.array([np.moveaxis(np.where(seen, x, np.nan), 0, -1) for x, seen in frames])
    none, prior = np.zeros((2, video.shape[3], len(NEAR))), float(np.median(watcher.prior_odds))
    coords = dict(zip(("time", "row", "col", "channel"), map(range, video.shape), strict=True))
    with in_float64(), pm.Model(coords=coords, model=None) as graph:
        labels = Potts("labels", [1, prior], coupling, dims=list(coords)[:3])
        more = {"dof": DOF, "looks": look.arrays(), "observed": video, "dims": list(coords)}
        MovingVideo("video", labels, none, none[..., 0], [1, 1], **more)
    return graph
