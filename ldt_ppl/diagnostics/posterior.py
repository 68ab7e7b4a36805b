"""The draws of `Fit.sample` as measures of each layer, and single draws as models of the video."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ldt_ppl import models
from ldt_ppl.diagnostics.alignment import align
from ldt_ppl.diagnostics.draws import MEASURES, Draws
from ldt_ppl.diagnostics.measures import dynamics, has_parameters
from ldt_ppl.errors import ConvergenceWarning, InputError
from ldt_ppl.models.predict import Predictor
from ldt_ppl.params import DIMS
from ldt_ppl.record import FitRecord, fitted_footage, response_of
from ldt_ppl.runtime.hooks import warn
from ldt_ppl.sampling.chains import LARGE
from ldt_ppl.sampling.frequency import HELPERS
from ldt_ppl.statespace.dynamics import Paths
from ldt_ppl.video.footage import VIDEO_DIMS, Footage, seen_values
from ldt_ppl.video.inputs import regress
from ldt_ppl.video.lengths import area_unit, pixel_size
from ldt_ppl.video.series import Series

ARRAYS = {*DIMS, *HELPERS, "labels", "states", "loading_spread", "pixel_scale"} - {"noise_var"}
JUDGED = 100  # draws in a chain, below which R-hat says too little for a warning
HIGHEST_R_HAT, LEAST_ESS = 1.05, 50  # the ESS is for each chain


def in_measures(fit: FitRecord, idata: xr.DataTree) -> xr.DataTree:
    """The aligned draws, with each layer's measures and the video.

    ArviZ takes every variable of a posterior unless it is told otherwise. So the large arrays
    become coordinates, which are read in the same way. If the pixels' own draws were kept, all stay
    variables, as `pm.sample_posterior_predictive` reads only those.
    """
    idata = align(idata)
    posterior, footage = idata["posterior"].to_dataset(), fitted_footage(fit)
    found = dynamics(idata) if has_parameters(Draws.of(idata)) else xr.Dataset()
    labels, (side, unit) = posterior["labels"], pixel_size(posterior.attrs)
    pixel = side**2 * np.prod(posterior.attrs["pixel_steps"])
    areas = xr.concat([(labels == j).sum(["row", "col"]) for j in range(fit.n_layers)], "layer")
    found["area"] = (areas.transpose(..., "layer") * pixel).assign_attrs(units=area_unit(unit))
    if response := response_of(fit):
        found["response"] = posterior["response"].reset_coords(drop=True)
        idata["constant_data/input_stages"] = xr.DataArray(
            response.stages(), dims=("time", "stage")
        )
    measures = found[[name for name in MEASURES if name in found]]
    posterior = measures.assign(posterior.data_vars).drop_attrs(deep=False)
    posterior.attrs = idata["posterior"].attrs
    if not any(name in posterior for name in LARGE):
        posterior = posterior.set_coords(sorted(ARRAYS & {*posterior.data_vars}))
        idata["constant_data/mask"] = xr.DataArray(np.nan)  # see `refuse_drawn`
    idata["posterior"] = xr.DataTree(posterior)
    attrs = {"rounding": footage.rounding, "edges": footage.edges, "dof": fit.params.dof}
    video = xr.DataArray(footage.video.copy(), dims=VIDEO_DIMS[: footage.video.ndim], attrs=attrs)
    idata["observed_data"] = xr.DataTree(video.to_dataset(name="video"))
    if posterior.sizes["draw"] >= JUDGED and posterior.sizes["chain"] > 1:
        _warn_of_mixing(measures)
    return idata


def _warn_of_mixing(measures: xr.Dataset) -> None:
    import arviz as az  # takes seconds

    poor = []
    for name, x in measures.data_vars.items():
        for at in np.ndindex(x.shape[2:]):
            values = x.values[:, :, *at]
            if np.isnan(values).mean() > 0.5 or not np.ptp(values := np.nan_to_num(values)):
                continue
            with np.errstate(invalid="ignore", divide="ignore"):
                r_hat, ess = float(az.rhat(values)), float(az.ess(values))
            if r_hat > HIGHEST_R_HAT or ess < LEAST_ESS * len(values):
                poor.append(f"{name}{list(at)} (R-hat {r_hat:.2f}, ESS {ess:.0f})")
    if poor:
        warn(
            f"The chains have not mixed for {', '.join(poor)}. Take more draws before you report "
            "these, or see whether the fit has a layer too many. Chains that hold different "
            "patches of a border seldom meet: take an area's interval from fit.to_dataframe().",
            ConvergenceWarning,
        )


def warn_of_other_peaks(idata: xr.DataTree) -> None:
    """Warn if a layer's peak is not the line on which the prior on `frequency` lies."""
    posterior = idata["posterior"]
    peak, line = (
        posterior[name].median(["chain", "draw"]).values / posterior.attrs.get("fps", 1.0)
        for name in ("peak_frequency", "frequency")
    )
    apart = np.abs(peak - np.abs(line - np.rint(line))) * posterior.attrs["frames"] > 0.5
    if layers := np.flatnonzero(apart & (peak > 0)).tolist():
        warn(
            f"The prior on the frequency does not bear on the peak_frequency of layers {layers}. "
            "It is about one rhythm, and their peak is another. If that one's phase wanders, give "
            "the damping a prior too.",
            UserWarning,
        )


class Recorded:
    """What `Fit.sample` returned, as one model of the video for each draw."""

    def __init__(self, idata: Any) -> None:
        draws = Draws.of(idata)
        observed = draws.tree.children.get("observed_data", xr.DataTree()).get("video")
        if not isinstance(observed, xr.DataArray) or "edges" not in observed.attrs:
            raise InputError("These draws lack their video. Pass what Fit.sample returned.")
        self.video, self.attrs, self.posterior = observed, observed.attrs, draws.posterior
        self.model = models.named(self.posterior.attrs["model"])
        if "loadings" in self.model.parameters and "loadings" not in self.posterior:
            raise InputError("These draws lack the loadings. Use fit.sample(keep='loadings').")
        constants = draws.tree["constant_data"].data_vars.items()
        self.constants = {str(k): x.values for k, x in constants if x.ndim}
        self.edges, self.inside = np.asarray(observed.attrs["edges"]), draws.labels[0, 0] >= 0

    def unseen_after(self, end: int) -> None:
        """Estimate the response to any inputs again, from the frames before `end` alone."""
        if (stages := self.constants.get("input_stages")) is not None:
            weights = regress(Series.of(self.footage(end)), stages[:end])
            self.video = self.video - (stages @ weights.T).reshape(self.video.shape)

    def footage(self, end: int) -> Footage:
        """The frames before `end`, with their own means."""
        video = self.video.values[:end]
        seen = seen_values(video, self.inside)
        sums, counts = np.sum(video, axis=0, where=seen, dtype=float), seen.sum(axis=0)
        mean = np.where(counts, sums / np.maximum(counts, 1), sums.sum() / counts.sum())
        restarts = tuple(edge for edge in self.edges[1:] if edge < end)
        footage = Footage(video, self.inside, mean, np.nan, self.attrs["rounding"], restarts)
        return replace(footage, pixel_mean=self.model.pixel_mean(footage))

    def predictors(self, series: Series, places: Any) -> Iterator[Predictor]:
        """For the draw at each (chain, draw), with the pixels' own parameters from `series`."""
        names = {*DIMS, "labels", "states"} & {*map(str, self.posterior.data_vars)}
        arrays = {k: self.posterior[k].transpose("chain", "draw", ...).values for k in names}
        for at in places:
            values = self.constants | {name: x[*at] for name, x in arrays.items()}
            theta = self.model.theta.of(values | {"dof": self.attrs["dof"]})
            paths = Paths.none(len(theta.noise_var), series.n_frames)
            if "states" in values:  # their level belongs to the pixels' means
                x = values["states"][:, : series.n_frames]
                paths = Paths(x - x.mean(axis=1, keepdims=True))
            fitted = self.model.fitted(series, theta, values["labels"].ravel(), paths)
            yield self.model.predictor(fitted, series)
