"""A fit's data without its methods, for the parts of the package that lie below `Fit`."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from ldt_ppl.camera.corrections import BAR, applied_to_fit, corrected
from ldt_ppl.labels import pictures
from ldt_ppl.labels.prior import LabelPrior
from ldt_ppl.params import Params
from ldt_ppl.video.footage import Footage, clip_edges, rounding_variance, seen_values
from ldt_ppl.video.inputs import Response


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FitRecord:
    video: xr.DataArray
    model: str
    inference: str
    params: Params
    label_prior: LabelPrior
    labels: xr.DataArray
    label_probs: xr.DataArray
    states: xr.DataArray | None
    history: xr.Dataset
    criterion: xr.DataArray | None
    idata: xr.DataTree
    corrections: xr.Dataset | None = None
    alternatives: xr.DataArray | None = None
    inputs: xr.Dataset | None = None

    def __post_init__(self) -> None:
        if self.alternatives is None:  # there was no search, so the labels have no rival
            alone = self.labels.expand_dims("alternative").rename("alternatives").copy()
            object.__setattr__(
                self, "alternatives", alone.assign_coords(weight=("alternative", [1.0]))
            )

    @property
    def n_layers(self) -> int:
        return self.params.n_layers

    @property
    def converged(self) -> bool:
        return self.history.attrs["stop"] == "converged"


def fitted_video(result: FitRecord) -> xr.DataArray:
    """Return the video to which the parameters belong.

    It is the recording, with NaN for bars and blank frames, and with all clips in one light.
    """
    if result.corrections is None:
        return result.video
    applied = applied_to_fit(result.corrections)
    return result.video.copy(data=corrected(result.video.values, applied))


def response_of(result: FitRecord) -> Response | None:
    return None if result.inputs is None else Response.of(result.inputs, clip_edges(result.video))


def texture_video(result: FitRecord) -> xr.DataArray:
    """The `fitted_video` less its response to any inputs: what the layers' models describe."""
    video, response = fitted_video(result), response_of(result)
    return video.copy(data=video.values - response.signal(response.stages())) if response else video


def fitted_footage(result: FitRecord) -> Footage:
    source, inside = result.video.values, result.labels.values >= 0
    rounding = rounding_variance(source, seen_values(source, inside), result.video.attrs)
    restarts = clip_edges(result.video)[1:-1]
    mean = result.params.pixel_mean.values
    return Footage(texture_video(result).values, inside, mean, np.nan, rounding, tuple(restarts))


def ignored(result: FitRecord) -> np.ndarray:
    """(row, col): the code of the flaw that was found in a pixel, or 0."""
    if result.corrections is None:
        return np.zeros(result.labels.shape, np.int8)
    return result.corrections["ignored"].values


def typical_frame(result: FitRecord) -> int:
    return pictures.fullest_frame(fitted_video(result).values)


def layers_over(result: FitRecord, frame: int) -> np.ndarray:
    """A picture of the layers over one frame. Bars at its edge stay as they are."""
    return pictures.overlay(
        result.video.values[frame], result.labels.values, plain=ignored(result) == BAR
    )
