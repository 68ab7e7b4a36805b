"""`maps`: the rhythm and the flow at every pixel, in the video's own units."""

from typing import Any

import numpy as np
import xarray as xr

from ldt_ppl.maps.flow import flow_map
from ldt_ppl.maps.rhythm import rhythm_map
from ldt_ppl.record import FitRecord, fitted_video
from ldt_ppl.runtime.hooks import holding_interrupts
from ldt_ppl.runtime.memory import require_memory
from ldt_ppl.runtime.threads import serial_blas, together
from ldt_ppl.video.coordinates import PLACES, frame_rate, pixel_steps
from ldt_ppl.video.footage import check_values, clip_edges, described, video_array
from ldt_ppl.video.lengths import pixel_size

ONE_WAY = 0.85  # of a layer's flow must go along its median, or the layer has no one drift
WORKING_BYTES = 56  # for each pixel of each frame
POOLING_BYTES = 1500  # for each pixel


@holding_interrupts()
def maps(fit: Any) -> xr.Dataset:
    """Estimate the rhythm and the flow at every pixel, with their sds.

    They are estimated from the frames around each pixel, and so vary within a layer and don't
    depend on the segmentation. docs/maps.md gives the methods and their accuracy.

    Parameters
    ----------
    fit : Fit or video
        A fit, whose mask and corrections are used, or just a video (time, row, col[, channel]).

    Returns
    -------
    xarray.Dataset
        `peak_frequency`, `amplitude` and `phase` (row, col) of the strongest rhythm, NaN where
        there is none, and `flow` (row, col, axis), NaN where nothing travels. Each has a twin
        such as `flow_sd`, and `attrs["units"]`: seconds if the frame rate is known, and the
        unit of `pixel_size` if that is. The coordinate `mean_frame` is a picture of the scene.

    Raises
    ------
    InputError
        If `fit` is neither.
    TooLargeError
        If the working copies would not fit in memory.

    Examples
    --------
    >>> found = ldt.diagnostics.maps(fit)
    >>> sure = found["peak_frequency"].where(found["peak_frequency_sd"] < 0.1)
    """
    scene = Scene(fit)
    return xr.merge(together(scene.rhythm, scene.flow), compat="override")


def layer_flows(fit: FitRecord, found: xr.Dataset | None = None) -> np.ndarray:
    """(layer, axis): the median flow, if most of a layer's pixels have one and they go one way."""
    with serial_blas():
        flow = (Scene(fit).flow() if found is None else found)["flow"].values
    medians = np.full((fit.n_layers, 2), np.nan)
    for layer in range(fit.n_layers):
        own = flow[fit.labels.values == layer]
        known = own[np.isfinite(own[:, 0])]
        if 2 * len(known) > len(own):
            median = np.median(known, axis=0)
            if np.mean(known @ median > 0) > ONE_WAY:
                medians[layer] = median
    return medians


class Scene:
    """A video's grey values as centred (row, col, time) series, scaled for single precision."""

    def __init__(self, source: Any) -> None:
        fitted = isinstance(source, FitRecord)
        video = fitted_video(source) if fitted else described(source, video_array(source))
        frames, rows, cols = video.shape[:3]
        require_memory(
            rows * cols * (frames * WORKING_BYTES + POOLING_BYTES),
            "Making the maps",
            "Use fewer frames, or shrink them with max_side.",
        )
        values = video.values.reshape(frames, rows, cols, -1)
        grey = np.moveaxis(values.mean(axis=3) if values.shape[3] > 1 else values[..., 0], 0, 2)
        grey = grey.astype(np.result_type(grey, np.float32), order="C")
        self.seen = ~np.isnan(grey)
        if fitted:
            self.seen[source.labels.values < 0] = False
        grey[~self.seen] = 0
        extremes = np.array([grey.min(), grey.max()])
        check_values(extremes, np.ones(2, bool))
        self.edges, self.video, self.scale = clip_edges(video), video, abs(extremes).max() or 1.0
        grey /= self.scale
        clips = list(map(slice, self.edges[:-1], self.edges[1:]))
        sums, counts = (np.array([x[..., c].sum(axis=2) for c in clips]) for x in (grey, self.seen))
        self.mean = self.scale * sums.sum(axis=0) / np.where(counts.any(0), counts.sum(0), np.nan)
        for clip, mean in zip(clips, sums / np.maximum(counts, 1), strict=True):
            grey[..., clip] -= mean.astype(grey.dtype)[..., None]
        grey[~self.seen] = 0
        spread = max(grey.max(), -grey.min()) / 100 or 1.0
        grey /= spread
        self.series, self.scale = grey.astype(np.float32, copy=False), float(self.scale * spread)
        self.rate = frame_rate(video)
        side, self.unit = pixel_size(video.attrs)
        self.sides = side * pixel_steps(video)

    def rhythm(self) -> xr.Dataset:
        """Of the longest clip, since no rhythm keeps its phase from one to the next."""
        longest = np.diff(self.edges).argmax()
        clip = slice(*self.edges[longest : longest + 2])
        found = rhythm_map(self.series[..., clip], self.seen[..., clip])
        hertz = "Hz" if self.rate else "cycles per frame"
        return self._labelled(
            peak_frequency=(found.peak_frequency * (self.rate or 1), hertz),
            amplitude=(found.amplitude * self.scale, "video units"),
            phase=(found.phase, "rad"),
        )

    def flow(self) -> xr.Dataset:
        clips = np.searchsorted(self.edges, np.arange(len(self.video)), "right")
        flow = flow_map(self.series, self.seen, clips) * self.sides * (self.rate or 1)
        found = self._labelled(flow=(flow, f"{self.unit}/{'s' if self.rate else 'frame'}"))
        return found.assign_coords(axis=["row", "col"])

    def _labelled(self, **maps: tuple[np.ndarray, str]) -> xr.Dataset:
        variables = {
            name + suffix: (("row", "col", "axis")[: x.ndim], x, {"units": units})
            for name, (both, units) in maps.items()
            for suffix, x in zip(("", "_sd"), both, strict=True)
        }
        coords: dict[str, Any] = {"mean_frame": (("row", "col"), self.mean)}
        coords |= {name: self.video[name].variable for name in PLACES if name in self.video.coords}
        attrs = {"length_unit": self.unit, "pixel_sides": tuple(self.sides.tolist())}
        return xr.Dataset(variables, coords, attrs)
