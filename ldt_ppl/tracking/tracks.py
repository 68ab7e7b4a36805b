"""`Track`."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from ldt_ppl.files.fitfile import write_fit
from ldt_ppl.files.write import without_blanks, write_frames
from ldt_ppl.fitting.prepare import fitted_and_searched, steadied
from ldt_ppl.labels import pictures
from ldt_ppl.models.moving.model import MovingTheta
from ldt_ppl.models.state import Theta
from ldt_ppl.runtime.hooks import in_float64
from ldt_ppl.runtime.threads import serial_blas
from ldt_ppl.tracking.cells import describe
from ldt_ppl.tracking.start import label_prior
from ldt_ppl.video.coordinates import frame_rate, pixel_places, pixel_steps
from ldt_ppl.video.footage import check_footage
from ldt_ppl.video.lengths import area_unit, pixel_size

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Track:
    """Layers that move, and a model of each.

    `track` and `load` return one.

    Attributes
    ----------
    labels : xarray.DataArray, shape (time, row, col)
        The likeliest layer, or -1 where the mask left a pixel out.
    label_probs : xarray.DataArray, shape (layer, time, row, col)
        They show where a border wavers, and not rival regions.
    params : xarray.Dataset
        The arguments of `MovingVideo`.
    frame_coupling : float
        The Potts coupling between frames, in nats for each channel.
    idata, history, converged, video, corrections, n_layers
        As in a `Fit`.

    Examples
    --------
    >>> moving = ldt.track(video, 2, init=fit)
    >>> moving.areas.dims
    ('time', 'layer')
    """

    video: xr.DataArray
    labels: xr.DataArray
    label_probs: xr.DataArray
    params: xr.Dataset
    frame_coupling: float
    history: xr.Dataset
    idata: xr.DataTree
    corrections: xr.Dataset | None = None

    @property
    def n_layers(self) -> int:
        return self.params.sizes["layer"]

    @property
    def converged(self) -> bool:
        return self.history.attrs["stop"] == "converged"

    @property
    def areas(self) -> xr.DataArray:
        """(time, layer), in squares of the source's pixels, or of the unit of `pixel_size`."""
        counts = [(self.labels.values == j).sum(axis=(1, 2)) for j in range(self.n_layers)]
        when = {
            name: self.video[name]
            for name in ("clip", "frame", "seconds")
            if name in self.video.coords
        }
        coords = {"layer": np.arange(self.n_layers), **when}
        size, unit = pixel_size(self.video.attrs)
        areas = np.transpose(counts) * pixel_steps(self.video).prod() * size**2
        return xr.DataArray(areas, coords, ("time", "layer"), "area", {"units": area_unit(unit)})

    @property
    def centers(self) -> xr.DataArray:
        """(time, layer, axis): each layer's mean row and col in the source; NaN while absent."""
        places = [centres for centres, _ in pixel_places(self.video)]
        centers = np.full((len(self.labels), self.n_layers, 2), np.nan)
        for j, axis in np.ndindex(centers.shape[1:]):
            counts = (self.labels.values == j).sum(axis=2 - axis)
            total = counts.sum(axis=1)
            np.divide(counts @ places[axis], total, out=centers[:, j, axis], where=total > 0)
        coords = {**self.areas.coords, "axis": ["row", "col"]}
        return xr.DataArray(centers, coords, ("time", "layer", "axis"), "center")

    def to_dataframe(self) -> pd.DataFrame:
        """Tabulate each layer's area and centre over time.

        Returns
        -------
        pandas.DataFrame
            A row for each `time` and `layer`: the `area`, and the centre's `row` and `col`.

        Examples
        --------
        >>> ldt.track(video, 2, init=fit).to_dataframe().to_csv("areas.csv")
        """
        columns = self.centers.to_dataset("axis").assign(area=self.areas)
        columns = columns.drop_vars(["frame", "seconds"], errors="ignore")
        return columns[["area", "row", "col"]].to_dataframe(["time", "layer"])

    def write_overlay(self, path: str | os.PathLike[str], *, fps: float | None = None) -> None:
        """Write the video, tinted by layer.

        Parameters
        ----------
        path : path
            It ends in .mp4 or .gif.
        fps : float, optional
            Frames a second to play at. The default is that of `write_video`.

        Raises
        ------
        OutputError
            If the file can't be written.

        Examples
        --------
        >>> ldt.track(video, 2, init=fit).write_overlay("overlay.mp4")
        """
        video = self.video.values
        limits = pictures.grey_range(video[:: len(video) // 16 + 1])  # one for all, or it flickers
        frames = (
            pictures.overlay(frame, labels, limits=limits)
            for frame, labels in zip(without_blanks(video), self.labels.values, strict=True)
        )
        write_frames(frames, path, frame_rate(self.video), play_fps=fps)

    def to_pymc(self) -> "pm.Model":
        """Build the PyMC model of this video, at the fitted parameters.

        Returns
        -------
        pymc.Model
            Its one free variable is `labels`. Start it from this track's, with `initvals`.
            If the camera shook, it is the model of the steadied frames.

        Examples
        --------
        >>> moving = ldt.track(video, 2, init=fit)
        >>> with moving.to_pymc():
        ...     idata = pm.sample(5, tune=0, chains=1, initvals={"labels": moving.labels})
        """
        import pymc as pm

        import ldt_ppl.sampling  # noqa: F401  (tells PyMC of our steps)
        from ldt_ppl.models.graph import Inputs
        from ldt_ppl.models.moving.graph import declare

        source = check_footage(self.video, self.labels.values[0] < 0)
        footage, searched = fitted_and_searched(
            steadied(source, self.corrections), self.corrections
        )
        with serial_blas():
            prior = label_prior(footage, describe(searched)[1], self.frame_coupling)
        seen = np.isfinite(footage.video)
        data = {"frames": np.where(seen, footage.video, 0).astype(float), "seen": seen}
        data |= {"mask": self.labels.values < 0, "pixel_mean": self.params.pixel_mean.values.copy()}
        data |= {"clip": self.video["clip"].values} if footage.restarts else {}
        with in_float64(), pm.Model(model=None) as graph:
            declare(Inputs(data, theta_of(self.params), prior))
        return graph

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole track to one netCDF file for `load`.

        Parameters
        ----------
        path : path
            An old file there is replaced only once the new one is whole.

        Raises
        ------
        OutputError
            If the file can't be written.

        Examples
        --------
        >>> ldt.track(video, 2, init=fit).save("track.nc")
        """
        write_fit(self, path, "track")

    def __repr__(self) -> str:
        areas = self.areas.values
        shares = areas / areas[0].sum()
        lines = [
            f"  {j:5d}  {x.mean():6.1%}  {x.min():6.1%}  {x.max():6.1%}  {np.sum(x > 0):6d}"
            for j, x in enumerate(shares.T)
        ]
        return "\n".join(
            [
                f"Track of {'×'.join(map(str, self.video.shape))} video",
                f"  {'converged' if self.converged else 'not converged'} after "
                f"{self.history.sizes['iteration']} EM iterations",
                "  layer  pixels   least    most  frames",
                *lines[:12],
                *["  …"] * (len(lines) > 12),
            ]
        )


def params_of(theta: Theta, pixel_mean: np.ndarray) -> xr.Dataset:
    arrays = theta.arrays(pixel_mean.shape) | {"pixel_mean": np.array(pixel_mean)}
    color = pixel_mean.ndim == 3
    dims = {name: [d for d in theta.dims[name] if color or d != "channel"] for name in arrays}
    return xr.Dataset({name: (dims[name], x) for name, x in arrays.items()}).assign(dof=theta.dof)


def theta_of(params: xr.Dataset) -> MovingTheta:
    return MovingTheta.of({str(name): x.values for name, x in params.items()})
