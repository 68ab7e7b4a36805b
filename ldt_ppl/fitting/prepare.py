"""Prepare a video for the search and for EM: its flaws, its label prior and its centred series."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from ldt_ppl.camera import corrections as camera
from ldt_ppl.camera.shake import shake_size, stabilize
from ldt_ppl.errors import VideoWarning
from ldt_ppl.fitting.plan import Plan
from ldt_ppl.labels.estimation import edge_couplings
from ldt_ppl.labels.prior import LabelPrior, binds
from ldt_ppl.models.base import Model
from ldt_ppl.runtime.hooks import collecting, warn
from ldt_ppl.runtime.threads import serial_blas, together
from ldt_ppl.search.reduced import step_of
from ldt_ppl.video.footage import Footage
from ldt_ppl.video.grid import OPENING
from ldt_ppl.video.reach import MARGIN, Reach
from ldt_ppl.video.series import Series


def find_corrections(
    source: Footage, correct: bool, pixel_scales: bool = True, *, passers: bool = True
) -> xr.Dataset | None:
    """Warns of the flaws that it finds. The clips' own lights are no flaw, and always count.

    A model without `pixel_scales` has one noise variance for each layer. A hot pixel or a clock
    would spread its noise over the whole layer, so there they are missing.
    """
    video, inside = source.video, source.inside
    if not (correct or source.restarts):
        return None
    found = camera.find_flaws(video, inside) if correct else camera.no_corrections(video)
    if not pixel_scales:
        found["missing"] = found["ignored"] > 0
    with serial_blas():
        if source.restarts:
            found = camera.with_clip_exposures(video, inside, source.edges, found)
        if correct:
            even, shake, passing = together(
                partial(camera.with_frame_exposures, video, found),
                partial(shake_size, video, found),
                lambda: camera.passing(video, inside, found) if passers else {},
            )
            found = even.assign(passing).assign_attrs(shake=shake)
    for message in camera.messages(found):
        warn(message, VideoWarning)
    return found


def apply_corrections(source: Footage, corrections: xr.Dataset | None) -> Footage:
    """The corrected footage, or `source` if the corrections change nothing or leave no motion."""
    video = source.video if corrections is None else camera.corrected(source.video, corrections)
    return source if video is source.video else source.with_video(video)


def fitted_and_searched(source: Footage, corrections: xr.Dataset | None) -> tuple[Footage, Footage]:
    """The footage to which the parameters are fitted, and that in which labels are searched for."""
    if corrections is None:
        return source, source
    applied = camera.applied_to_fit(corrections)
    fitted = apply_corrections(source, applied)
    same = all(np.array_equal(applied[x], corrections[x]) for x in ("gain", "offset", "ignored"))
    return fitted, fitted if same else apply_corrections(source, corrections)


def steadied(footage: Footage, corrections: xr.Dataset | None) -> Footage:
    """Without the camera's shake, under which every still edge would pass for a layer."""
    if corrections is None or not corrections.attrs["shake"]:
        return footage
    with collecting():
        return footage.with_video(stabilize(footage.video))


def states_for_light(corrections: xr.Dataset | None) -> int:
    """How many states each layer needs to follow a light that changes over the whole picture.

    Local terms would otherwise predict it from the neighbours, and one layer's do so better than
    another's, which moves the borders.
    """
    if corrections is None or not camera.light_changes(corrections):
        return 0
    return OPENING + 2  # its gain in each frame that the terms read, and its offset


def label_prior_of(footage: Footage, model: Model, plan: Plan) -> LabelPrior:
    prior = plan.prior or LabelPrior(edge_couplings(footage, model.strength), neighbors=8)
    return prior if plan.known is None else replace(prior, known=plan.known)


def centred(footage: Footage, model: Model, plan: Plan) -> tuple[Footage, Series]:
    """The footage with the model's pixel means, and its series about them."""
    if plan.params and "pixel_mean" in plan.fixed:
        given = plan.params.pixel_mean
        mean = np.zeros(footage.frame_shape) if given is None else given.values
    else:
        mean = model.pixel_mean(footage)
    footage = replace(footage, pixel_mean=mean)
    return footage, Series.of(footage)


def confined(
    series: Series,
    labels: np.ndarray | None,
    k: int,
    model: Model,
    prior: LabelPrior | None,
    flawed: bool,
) -> Series:
    """Keep each of many small layers near its starting `labels`.

    The large ones stay near theirs too if the `prior` is given and binds. They move least in a
    `flawed` video, which the search saw corrected.

    Scribbles are free to grow, and so are the layers of a model whose parameters hold every pixel
    in every layer.
    """
    if labels is None or "scales" not in model.latents:
        return series
    count = series.per_pixel(series.count)
    if np.any((labels.ravel() < 0) & (count > 0)):
        return series
    step, margin = step_of(labels.shape), None
    if prior and binds(prior, count.max()):
        margin = step if flawed else max(MARGIN, step + 1)
    return replace(series, reach=Reach.around(labels, k, margin))
