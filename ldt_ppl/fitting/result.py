"""`Fit`: a fit's record, with the methods that use it.

PyMC takes seconds to import, so only the methods that build a graph import it.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ldt_ppl import models
from ldt_ppl.checks import Seed, one_of, whole_number
from ldt_ppl.errors import InputError
from ldt_ppl.export import full_size, tables
from ldt_ppl.files.fitfile import write_fit
from ldt_ppl.monitoring import calls
from ldt_ppl.monitoring.watch import FALSE_ALARM_RATE
from ldt_ppl.params import FIELDS, check_params
from ldt_ppl.prediction import forecasts, scores, synthesis
from ldt_ppl.record import FitRecord, texture_video

if TYPE_CHECKING:
    import pymc as pm

    from ldt_ppl.sampling.priors import Priors


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(FitRecord):
    """A segmentation of a video, and a model of each layer.

    `fit` and `load` return one.

    Attributes
    ----------
    labels : xarray.DataArray, shape (row, col)
        Each pixel's likeliest layer, or -1 where the mask left it out.
    label_probs : xarray.DataArray, shape (layer, row, col)
        The probability of each layer, over the rival segmentations and each one's borders.
    alternatives : xarray.DataArray, shape (alternative, row, col)
        The rival segmentations, likeliest first, with a `weight` coordinate. Each can be passed as
        `init`. Without a search, it is `labels` alone.
    params : Params
        The estimated parameters.
    label_prior : LabelPrior
        The prior that was used.
    idata : xarray.DataTree
        The last E-step's draws of labels and states, for ArviZ.
    history : xarray.Dataset
        For each EM iteration: the mean `log_joint` and `data_log_likelihood` (Gibbs) or the
        `bound` (variational), the last one's `standard_error`, the share of `labels_changed`,
        `noise_var`, and the `drift` that is compared with `tol`.
    converged : bool
        Whether EM stopped by its rule.
    states : xarray.DataArray, shape (layer, time, state), or None
        One path that goes with `params`. None for the ALDT, and with a state dimension of 0.
    criterion : xarray.DataArray or None
        With `n_layers="auto"`, its value for each candidate. The lowest won.
    video : xarray.DataArray, shape (time, row, col[, channel])
        A copy of the input, before any correction.
    corrections : xarray.Dataset or None
        The camera's flaws that were found, and each clip's light. None after `correct=False` on
        one clip.
    inputs : xarray.Dataset or None
        The `inputs` (time, input), each one's `lag` in frames, and each pixel's `weights` (row,
        col[, channel], input, stage), whose sum over the stages is its lasting response.
    model, inference : str
        As passed to `fit`, or its defaults.
    n_layers : int
        As passed to `fit`, or as found.

    Examples
    --------
    >>> first_layer = fit.labels == 0
    >>> unsure = fit.label_probs.max("layer") < 0.9
    """

    def synthesize(
        self,
        n_frames: int,
        *,
        noise: bool = True,
        loop: bool = False,
        speed: float = 1.0,
        freeze: int | Iterable[int] = (),
        random_seed: Seed = None,
        inputs: Any = None,
    ) -> xr.DataArray:
        """Generate new video that goes on from the last frame.

        The dynamics are made stationary, so the contrast holds for any length.

        Parameters
        ----------
        n_frames : int
            How many frames to make.
        noise : bool, default True
            False leaves out the pixels' own noise.
        loop : bool, default False
            Make the last frame lead back to the first. The video then starts anywhere.
        speed : float, default 1.0
            Resample in time: 0.5 is slow motion.
        freeze : int or iterable of int, optional
            Layers that stay as they are in the first fitted frame.
        random_seed : int or numpy.random.Generator, optional
            The same seed gives the same result.
        inputs : array_like, shape (time[, input]), optional
            The inputs during these frames, if the fit had any. By default the last ones hold.

        Returns
        -------
        xarray.DataArray, shape (time, row, col[, channel])
            In the dtype and the range of the fitted video.

        Raises
        ------
        InputError
            If an argument is out of range, or `freeze` names no layer of this fit.
        TooLargeError
            If the frames would not fit in memory.

        Examples
        --------
        >>> fit.synthesize(100, loop=True, freeze=[0], random_seed=0).shape
        (100, 24, 24)
        """
        return synthesis.synthesize(self, n_frames, noise, random_seed, loop, speed, freeze, inputs)

    def forecast(self, n_frames: int, *, prob: float = 0.9, inputs: Any = None) -> xr.Dataset:
        """Predict the next frames, with an interval for each value.

        Dynamics that would explode are stabilised first.

        Parameters
        ----------
        n_frames : int
            How many frames to predict.
        prob : float, default 0.9
            The share of the values that the interval should hold, between 0 and 1.
        inputs : array_like, shape (time[, input]), optional
            The inputs during these frames, if the fit had any. By default the last ones hold.

        Returns
        -------
        xarray.Dataset
            `mean`, `sd`, `lower` and `upper`, each (time, row, col[, channel]) in the video's
            units.

        Raises
        ------
        InputError
            If an argument is out of range.

        Examples
        --------
        >>> fit.forecast(10, prob=0.9)["upper"].shape
        (10, 24, 24)
        """
        return forecasts.predictions(self, whole_number(n_frames, "n_frames"), prob, inputs)

    def reconstruct(self, *, prob: float = 0.9) -> xr.Dataset:
        """Fill in the missing values of the fitted video, with an interval for each.

        The local model returns the values that were seen as they are. The other models denoise
        them, and give the uncertainty of the denoised value.

        Parameters
        ----------
        prob : float, default 0.9
            The share of the values that the interval should hold, between 0 and 1.

        Returns
        -------
        xarray.Dataset
            `mean`, `sd`, `lower` and `upper`, each in the video's shape and units.

        Raises
        ------
        InputError
            If `prob` is out of range.

        Examples
        --------
        >>> filled = fit.reconstruct()["mean"]
        """
        return forecasts.predictions(self, 0, prob)

    def score(self, next_frames: Any, *, inputs: Any = None) -> xr.DataArray:
        """Measure how well the fit predicts the frames that follow it.

        The labels are fixed, and the uncertainty of each pixel's own parameters is counted
        approximately. A score measures prediction, not segmentation.

        Parameters
        ----------
        next_frames : array_like, shape (time, row, col[, channel])
            The frames right after the fitted ones. NaN is missing.
        inputs : array_like, shape (time[, input]), optional
            The inputs during these frames, if the fit had any. By default the last ones hold.

        Returns
        -------
        xarray.DataArray, shape (time, layer)
            The log density of each frame given all earlier ones, in nats.
            `attrs["nats_per_value"]` compares fits of one video: higher is better.
            `attrs["baseline_nats_per_value"]` is the same for each pixel's mean and sd.

        Raises
        ------
        InputError
            If the frames have another shape than the fitted ones, or no value.

        Examples
        --------
        >>> score = ldt.fit(video[:35], 2, random_seed=0).score(video[35:])
        >>> score.attrs["nats_per_value"] > score.attrs["baseline_nats_per_value"]
        True
        """
        return scores.score(self, next_frames, inputs)

    def monitor(
        self,
        new_frames: Any,
        *,
        false_alarm_rate: float = FALSE_ALARM_RATE,
        stabilize: bool = False,
        progressbar: bool = True,
    ) -> xr.Dataset:
        """Mark what doesn't belong in frames of this scene.

        Parameters
        ----------
        new_frames : array_like, iterable of frames, or path
            They need not follow the fitted frames. A file is read at the fit's size.
        false_alarm_rate : float, default 0.001
            About the largest share of an ordinary scene's values that may be flagged.
        stabilize : bool, default False
            Follow a camera that moves by up to a tenth of the frame, and not only by 3%.
        progressbar : bool, default True
            Whether to show progress in a terminal or a notebook.

        Returns
        -------
        xarray.Dataset
            `surprise` in nats and `foreground`, each (time, row, col). `foreground` is
            `surprise > -log(false_alarm_rate)`.

        Raises
        ------
        InputError
            If the frames don't suit the fit, or the rate is out of range.

        Examples
        --------
        >>> events = ldt.find_events(fit.monitor("river.mp4"))
        """
        return calls.monitor(
            self,
            new_frames,
            false_alarm_rate=false_alarm_rate,
            stabilize=stabilize,
            progressbar=progressbar,
        )

    def monitor_stream(
        self, frames: Any, *, false_alarm_rate: float = FALSE_ALARM_RATE, stabilize: bool = False
    ) -> Iterator[xr.Dataset]:
        """Give the results of `monitor` one frame at a time, in constant memory.

        Parameters
        ----------
        frames : array_like, iterable of frames, or path
            As `new_frames` in `monitor`. The iterable may be endless.
        false_alarm_rate : float, default 0.001
            As in `monitor`.
        stabilize : bool, default False
            As in `monitor`.

        Yields
        ------
        xarray.Dataset
            One frame's `surprise` and `foreground`, each (row, col). It comes once six more frames
            have been taken, or the frames have ended.

        Raises
        ------
        InputError
            As in `monitor`.

        Examples
        --------
        >>> flagged = [int(frame["foreground"].sum()) for frame in fit.monitor_stream(video)]
        """
        return calls.monitor_stream(
            self, frames, false_alarm_rate=false_alarm_rate, stabilize=stabilize
        )

    def with_params(self, **fields: Any) -> "Fit":
        """Return a fit with some fields of `params` replaced, to ask "what if".

        The labels stay. Each pixel's scale and loadings are not parameters: they are inferred from
        the fitted frames again, and so make up for a part of a change to `noise_var`.

        Parameters
        ----------
        **fields
            New values, by the names of the fields of `Params`. One number stands for all entries.

        Returns
        -------
        Fit
            Its `idata` and `history` are still those of this fit.

        Raises
        ------
        InputError
            If a name is no parameter of this model, or a value has the wrong shape or range.

        Examples
        --------
        >>> calmer = fit.with_params(local_terms=0.9 * fit.params.local_terms).synthesize(50)
        """
        for name, value in fields.items():
            old = getattr(self.params, one_of(name, "A parameter's name", FIELDS))
            if np.ndim(old) and value is not None and not np.ndim(value):
                fields[name] = np.full(old.shape, value)
        params = replace(self.params, **fields)
        check_params(params, self.video.shape[1:], models.named(self.model).parameters)
        if (params.n_layers, params.state_dim) != (self.n_layers, self.params.state_dim):
            raise InputError("These values change the number of layers or states. Fit again.")
        return replace(self, params=params)

    def to_pymc(self) -> "pm.Model":
        """Build the PyMC model of the fitted video, at the fitted parameters.

        For a posterior predictive, sample this model first. `idata` has no draws of the
        hierarchical and the local model's loadings and scales, so it is refused.

        Returns
        -------
        pymc.Model
            Its observed variable is `video`, with bars and blank frames as missing values, and
            without its response to any inputs.

        Examples
        --------
        >>> with fit.to_pymc():
        ...     idata = pm.sample(20, tune=20, chains=1, initvals={"labels": fit.labels})
        """
        import ldt_ppl.sampling  # noqa: F401  (tells PyMC of our steps)
        from ldt_ppl.models.graph import build, declaration

        model = models.named(self.model)
        inputs = texture_video(self), self.params, self.label_prior, self.labels < 0
        return build(model, declaration(model), *inputs)

    def sample(
        self,
        draws: int = 250,
        *,
        tune: int = 40,
        chains: int = 4,
        priors: "Priors | None" = None,
        fixed: Iterable[str] = (),
        keep: Iterable[str] | bool = (),
        random_seed: Seed = None,
        progressbar: bool = True,
        **options: Any,
    ) -> xr.DataTree:
        """Draw the parameters from their posterior, along with the labels and the states.

        This runs `pm.sample` on `with_priors()`, from starts that are dispersed around this fit.

        Parameters
        ----------
        draws : int, default 250
            Draws to keep in each chain.
        tune : int, default 40
            Draws to discard before those.
        chains : int, default 4
            The number of chains.
        priors : dict, optional
            As in `with_priors`.
        fixed : iterable of str, optional
            As in `with_priors`.
        keep : iterable of str or bool, optional
            Which of the large "loadings", "scales", "pixel_mean" and "gaps" to record. True keeps
            them all, as a posterior predictive needs.
        random_seed : int or numpy.random.Generator, optional
            The same seed gives the same result.
        progressbar : bool, default True
            Whether to show progress in a terminal or a notebook.
        **options
            Other keywords of `pm.sample`, such as `cores`.

        Returns
        -------
        xarray.DataTree
            The draws, for ArviZ and `diagnostics`. The posterior's variables are each layer's
            `peak_frequency`, `correlation_time`, `drift`, `area`, `noise_var` and, with inputs,
            `response`. `labels` and the other arrays are its coordinates, or with `keep` its
            variables too.

        Raises
        ------
        InputError
            If an option can't be used.

        Examples
        --------
        >>> idata = fit.sample(20, tune=20, chains=2, random_seed=0)
        >>> frequency = idata.posterior["peak_frequency"]
        """
        from ldt_ppl.diagnostics.posterior import in_measures, warn_of_other_peaks
        from ldt_ppl.sampling.chains import sample

        idata = sample(
            self,
            draws,
            tune=tune,
            chains=chains,
            priors=priors,
            fixed=fixed,
            keep=keep,
            random_seed=random_seed,
            progressbar=progressbar,
            **options,
        )
        idata = in_measures(self, idata)
        if priors and "frequency" in priors:
            warn_of_other_peaks(idata)
        return idata

    def with_priors(self, priors: "Priors | None" = None, fixed: Iterable[str] = ()) -> "pm.Model":
        """Build the PyMC model of the fitted video in which the parameters are random.

        Parameters
        ----------
        priors : dict, optional
            Priors in place of the weak default ones, by the name of a field of `Params`. Each is
            called as `prior(name, dims=dims)`. PyMC's own distributions are drawn by NUTS.
            "frequency" is that of each layer's steady rhythm, in Hz if the frame rate is known.
            With "damping", in 1/s, the rhythm is a damped oscillation. "coupling" is the mean
            coupling of neighbouring labels, in nats.
        fixed : iterable of str, optional
            Fields of `Params` that keep their fitted values.

        Returns
        -------
        pymc.Model
            The model that `sample` draws from.

        Raises
        ------
        InputError
            If a name is no parameter of this model.

        Examples
        --------
        >>> from functools import partial
        >>> model = fit.with_priors({"noise_var": partial(pm.HalfNormal, sigma=10)})
        """
        from ldt_ppl.sampling.priors import with_priors

        return with_priors(self, priors, fixed)

    def to_dataframe(self) -> pd.DataFrame:
        """Tabulate each layer's measures, as in `layers.csv`.

        Returns
        -------
        pandas.DataFrame
            A row for each layer: its area with an interval, level, contrast, peak frequency,
            correlation time and drift. docs/results.md defines the columns and their units.

        Examples
        --------
        >>> areas = fit.to_dataframe()[["area_low", "area", "area_high"]]
        """
        return tables.layers(self)

    def traces(
        self,
        recording: Any = None,
        *,
        fps: float | None = None,
        select: dict[str, Any] | None = None,
        progressbar: bool = True,
    ) -> pd.DataFrame:
        """Tabulate the mean signal of each layer and region over time, as in `traces.csv`.

        Parameters
        ----------
        recording : path, list of paths or video, optional
            Any recording of this scene, in place of the fitted frames. A file is read one frame at
            a time, cropped and shrunk like the fit. An array has the fit's size or the source's.
        fps, select
            As in `read_video`, for a file. `select` is by default that of the fitted video.
        progressbar : bool, default True
            Show the progress through a `recording`.

        Returns
        -------
        pandas.DataFrame
            A row for each frame: its `time` in seconds if that is known, and the mean of each layer
            and of each connected region of at least 9 pixels, in the video's units.

        Raises
        ------
        InputError
            If the frames are of another size.

        Examples
        --------
        >>> fit.traces().to_csv("traces.csv")
        >>> whole = fit.traces("river.mp4")
        """
        return tables.traces(self, recording, fps, select, progressbar and recording is not None)

    def full_labels(self, source: Any) -> xr.DataArray:
        """Enlarge the labels to the source's size, with borders that follow its picture.

        Parameters
        ----------
        source : path or array_like, shape (time, row, col[, channel])
            The path that `read_video` was given, or the frames at full size.

        Returns
        -------
        xarray.DataArray, shape (row, col)
            The labels, with -1 outside the part that was fitted.

        Raises
        ------
        InputError
            If `source` is not the source of the fitted video.

        Examples
        --------
        >>> small = ldt.fit(ldt.read_video("river.mp4", max_side=12), 2, random_seed=0)
        >>> small.full_labels("river.mp4").shape
        (24, 24)
        """
        return full_size.full_labels(self, full_size.source_frames(source, self.video))

    def write_overlay(self, path: str | os.PathLike[str], source: Any = None) -> None:
        """Write a video of the layers over the moving frames.

        Parameters
        ----------
        path : path
            It ends in .mp4 or .gif.
        source : path or array_like, optional
            As in `full_labels`, to write at full size. By default the fitted frames are shown.

        Raises
        ------
        OutputError
            If the file can't be written.

        Examples
        --------
        >>> fit.write_overlay("overlay.mp4")
        """
        full_size.write_overlay(self, path, source)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole fit, with its video, to one netCDF file for `load`.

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
        >>> fit.save("fit.nc")
        """
        write_fit(self, path)

    def __repr__(self) -> str:
        labels = self.labels.values
        shares = np.bincount(labels[labels >= 0], minlength=self.n_layers) / np.sum(labels >= 0)
        rows = zip(
            shares, self.params.noise_var.values, self.params.spectral_radius.values, strict=True
        )
        lines = [f"  {j:5d}  {x:6.1%}  {r:9.3g}  {a:15.3f}" for j, (x, r, a) in enumerate(rows)]
        return "\n".join(
            [
                f"Fit of {'×'.join(map(str, self.video.shape))} video: {self.model} model, "
                f"{self.inference} inference, state_dim {self.params.state_dim}",
                f"  {'converged' if self.converged else 'not converged'} after "
                f"{self.history.sizes['iteration']} EM iterations",
                "  layer  pixels  noise_var  spectral_radius",
                *lines[:12],
                *["  …"] * (len(lines) > 12),
            ]
        )
