"""`dynamics`: what a scientist reports of each layer's motion."""

from typing import Any

import numpy as np
import xarray as xr

from ldt_ppl.diagnostics.alignment import align
from ldt_ppl.diagnostics.draws import Draws
from ldt_ppl.diagnostics.fields import layer_flows
from ldt_ppl.diagnostics.modes import mode_shapes
from ldt_ppl.errors import InputError
from ldt_ppl.labels.potts import one_hot
from ldt_ppl.params import DIMS, DYNAMICS, OF_LINES
from ldt_ppl.prediction.common import estimates_of
from ldt_ppl.record import FitRecord
from ldt_ppl.runtime.hooks import holding_interrupts
from ldt_ppl.runtime.threads import map_blocks
from ldt_ppl.statespace.chain import propagate
from ldt_ppl.statespace.dynamics import Dynamics
from ldt_ppl.statespace.rhythms import Lines
from ldt_ppl.statespace.spectra import PlaneWaves, Spectrum, drift
from ldt_ppl.statespace.stable import radius
from ldt_ppl.video.coordinates import frame_rate, pixel_steps
from ldt_ppl.video.lengths import pixel_size

type Arrays = dict[str, np.ndarray]  # each with one first axis, for the draws and layers

_NEEDED = (
    *DYNAMICS,
    *OF_LINES,
    "noise_var",
    "local_terms",
    "states",
    "loading_spread",
    "pixel_scale",
)
_BATCH = 32


@holding_interrupts()
def dynamics(source: Any) -> xr.Dataset:
    """Measure each layer's rhythm, memory and flow.

    No measure depends on the basis of the states. Times are in seconds and frequencies in Hz if the
    frame rate is known, and else in frames; `attrs` says which.

    Parameters
    ----------
    source : Fit or xarray.DataTree
        A fit, or draws of the parameters as from `Fit.sample`. With draws, the chains are aligned
        and the variables have the dims `chain` and `draw` too.

    Returns
    -------
    xarray.Dataset
        `spectrum` (layer, frequency) of a typical pixel; `peak_frequency`, 0 without a rhythm;
        `rhythm_probability`, the share of the draws with one; `correlation_time`; the
        `eigenvalues` of A (layer, mode), largest first; and `drift` (layer, axis) in the source's
        pixels or the unit of `pixel_size`, with its `drift_speed` and its `drift_direction` in
        degrees anticlockwise from rightward. A fit's drift is the median of its flow map, and that
        of a draw is the local model's. `mode_frequency`, `mode_damping` and `mode_power`
        (layer, mode) list the modes, strongest first. A fit also gives their `mode_shape`
        (mode, row, col), and each travelling wave's `mode_wavelength` and `mode_direction`.

    Raises
    ------
    InputError
        If `source` holds no parameters.

    Examples
    --------
    >>> ldt.diagnostics.dynamics(fit)["peak_frequency"].dims
    ('layer',)
    """
    if not isinstance(source, FitRecord):
        return layer_measures(source).drop_vars("mode_pole")
    found = layer_measures(source)
    if source.states is not None or not source.params.state_dim:
        found = found.merge(mode_shapes(source, found["mode_pole"].values))
    return found.drop_vars("mode_pole")


@holding_interrupts()
def layer_measures(source: Any, maps: xr.Dataset | None = None) -> xr.Dataset:
    """`dynamics` with each `mode_pole` in place of the shapes. `maps` are a fit's, if at hand."""
    fitted = isinstance(source, FitRecord)
    arrays, coords, shape, attrs = _of_fit(source) if fitted else _of_draws(source)
    grid, lead = np.linspace(0, 0.5, max(shape[0], 128) + 1), list(coords)

    def block(part: slice) -> Arrays:
        return _measure({name: x[part] for name, x in arrays.items()}, grid, shape)

    parts = list(map_blocks(block, len(arrays["noise_var"]), _BATCH))
    sizes = [len(x) for x in coords.values()]
    last = {"spectrum": ["frequency"], "eigenvalues": ["mode"], "drift": ["axis"]}
    last |= {name: ["mode"] for name in parts[0] if name.startswith("mode_")}
    rate, found = attrs.get("fps", 1.0), xr.Dataset(coords=coords)
    side, length = pixel_size(attrs)
    zoom = side * np.asarray(attrs.get("pixel_steps", 1.0))
    units = {
        "spectrum": 1 / rate,
        "peak_frequency": rate,
        "correlation_time": 1 / rate,
        "drift": rate * zoom,
        "mode_frequency": rate,
        "mode_damping": rate,
    }
    for name in parts[0]:
        values = np.concatenate([part[name] for part in parts]) * units.get(name, 1)
        found[name] = lead + last.get(name, []), values.reshape(*sizes, *values.shape[1:])
    if fitted:
        found["drift"] = ("layer", "axis"), layer_flows(source, maps)
    found["rhythm_probability"] = (found["peak_frequency"] > 0).mean(lead[:-1]) * 1.0
    if "drift" in found:
        down, right = found["drift"].transpose("axis", ...)
        found["drift_speed"] = np.hypot(down, right)
        found["drift_direction"] = np.degrees(np.arctan2(-down, right))
        found = found.assign_coords(axis=["row", "col"])
    time, frequency = ("s", "Hz") if "fps" in attrs else ("frames", "cycles per frame")
    said = {"time_unit": time, "frequency_unit": frequency, "length_unit": length}
    per = "s" if "fps" in attrs else "frame"
    for names, unit in (
        (("peak_frequency", "mode_frequency"), frequency),
        (("correlation_time",), time),
        (("mode_damping",), f"1/{per}"),
        (("drift", "drift_speed") * ("drift" in found), f"{length}/{per}"),
    ):
        for name in names:
            found[name].attrs["units"] = unit
    return found.assign_coords(frequency=grid * rate).assign_attrs(said)


def _measure(arrays: Arrays, grid: np.ndarray, shape: tuple[int, ...]) -> Arrays:
    frames, count = shape[0], len(arrays["noise_var"])
    a = arrays.get("transition", np.empty((count, 0, 0)))
    waves = None
    if "local_terms" in arrays:  # of the first channel
        terms = arrays["local_terms"]
        terms = terms if terms.ndim == 2 else terms[:, 0]
        waves = PlaneWaves.of(terms, frames, max(shape[1:3]))
    gram = arrays.get("loading_spread", np.eye(a.shape[-1]))
    moments = _state_moments(arrays, frames) if a.size else (a.sum(axis=2), a)
    scale = arrays.get("pixel_scale", np.ones(count))[:, None]
    frequency, amplitude = (arrays.get(name, np.empty((count, 0))) for name in OF_LINES)
    lines = Lines(frequency, amplitude / np.sqrt(scale))
    motion = Spectrum((a, *moments, gram), arrays["noise_var"], waves, frames, lines)
    everywhere = np.broadcast_to(grid, (count, len(grid)))
    gain = motion.gain(everywhere)
    spectrum = motion.spectrum(everywhere, gain)
    peak, poles = motion.peak(grid, gain), np.linalg.eigvals(a).astype(complex)
    order = np.lexsort((-poles.imag, -np.abs(poles).round(9)))
    modes, power = motion.modes()
    return {
        "spectrum": spectrum * scale,
        "peak_frequency": peak,
        "correlation_time": motion.correlation_time(gain, peak),
        "eigenvalues": np.c_[np.take_along_axis(poles, order, axis=1), frequency * np.nan],
        "mode_pole": modes,
        "mode_frequency": np.abs(np.angle(modes)) / (2 * np.pi),
        "mode_damping": np.maximum(-np.log(np.abs(modes) + 1e-300), 0).round(14),
        "mode_power": power * scale,
    } | ({} if waves is None else {"drift": drift(terms)})


def _state_moments(arrays: Arrays, frames: int) -> tuple[np.ndarray, np.ndarray]:
    """The states' mean and second moment over the clip.

    They are those of the path itself or, where each pixel has its own, those of their prior.
    """
    if (x := arrays.get("states")) is not None:
        return x.mean(axis=1), x.mT @ x / frames
    prior = Dynamics(*(arrays[name] for name in DYNAMICS))
    excess = np.maximum(radius(prior.transition), 1)[:, None, None]
    prior = Dynamics(prior.transition / excess, *prior.arrays()[1:])
    paths = propagate(prior, prior.initial_mean, prior.initial_cov, frames)
    return paths.mean.mean(axis=1), paths.second.mean(axis=1)


def _of_fit(fit: FitRecord) -> tuple[Arrays, dict, tuple[int, ...], dict]:
    given = vars(fit.params) | {"states": fit.states}
    arrays = {name: np.array(given[name]) for name in _NEEDED if given.get(name) is not None}
    fitted, series = estimates_of(fit)
    member = one_hot(fitted.labels, fit.n_layers) * (series.per_pixel(series.count) > 0)
    typical = np.exp(member @ np.log(fitted.scales) / np.maximum(member.sum(axis=1), 1))
    arrays |= {"loading_spread": fitted.loading_spread(series), "pixel_scale": typical}
    return arrays, {"layer": np.arange(fit.n_layers)}, fit.video.shape, units_of(fit.video)


def units_of(video: xr.DataArray) -> dict[str, Any]:
    rate = frame_rate(video)
    sizes = {"pixel_steps": pixel_steps(video), "pixel_size": video.attrs.get("pixel_size")}
    return sizes | ({} if rate is None else {"fps": rate})


def has_parameters(draws: Draws) -> bool:
    """Whether some parameter was drawn, and the others that `dynamics` needs are on record."""
    found = _variables(draws)
    whole = "noise_var" in found and ("local_terms" in found or "transition" in found)
    whole &= "transition" not in found or "states" in found or found.keys() >= {*DYNAMICS}
    whole &= "states" in found or draws.n_frames > 0
    return whole and any("draw" in x.dims for name, x in found.items() if name in DIMS)


def _variables(draws: Draws) -> dict[str, xr.DataArray]:
    groups = (
        draws.tree.children.get(name, xr.DataTree()) for name in ("constant_data", "posterior")
    )
    found = {str(k).rpartition("::")[2]: x for group in groups for k, x in group.data_vars.items()}
    found = {name: x for name, x in found.items() if x.ndim}  # others were drawn, and not kept
    per_pixel = "states" in found and found["states"].ndim > 5
    return {k: found[k] for k in _NEEDED if k in found and not (k == "states" and per_pixel)}


def _of_draws(source: Any) -> tuple[Arrays, dict, tuple[int, ...], dict]:
    if not has_parameters(Draws.of(source)):
        raise InputError(
            "These draws lack the parameters. Pass a Fit, what Fit.sample returned, or a trace "
            "whose variables are named as the fields of Params."
        )
    draws = Draws.of(align(source))
    posterior, found = draws.posterior, _variables(draws)
    coords = {dim: posterior[dim].values for dim in ("chain", "draw")}
    arrays = {}
    for name, x in found.items():
        x = x.transpose("chain", "draw", ...) if "draw" in x.dims else x.expand_dims(coords)
        arrays[name] = x.values.reshape(np.prod(x.shape[:3]), *x.shape[3:])
    frames = arrays["states"].shape[1] if "states" in arrays else draws.n_frames
    coords["layer"] = np.arange(draws.n_layers)
    return arrays, coords, (frames, *draws.labels.shape[-2:]), posterior.attrs
