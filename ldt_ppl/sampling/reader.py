"""Reading a model's arguments from a point of its graph.

Work is repeated only when an input changes.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pytensor
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import explicit_graph_inputs, graph_inputs

from ldt_ppl.distributions.base import Tensor
from ldt_ppl.distributions.labels import PottsRV, field_of
from ldt_ppl.errors import InputError
from ldt_ppl.labels import potts
from ldt_ppl.models.local.gaps import Holes
from ldt_ppl.models.state import Point, Theta
from ldt_ppl.models.sweep import Relabel
from ldt_ppl.params import DYNAMICS, OF_COLOR, Params
from ldt_ppl.runtime.memo import Memo
from ldt_ppl.sampling.texture import Texture
from ldt_ppl.statespace.dynamics import Paths
from ldt_ppl.video.footage import VIDEO_DIMS, edges_of
from ldt_ppl.video.grid import NEAR, OPENING, STENCIL
from ldt_ppl.video.reach import Reach
from ldt_ppl.video.series import Series

_BROADCAST = ("pixel_mean", "seen")  # may be one number
_POSITIVE = ("scales", "noise_var", "opening_var", "channel_var", "rim_var", "look_vars", "dof")


class Expression:
    """One input of a model, as a function of the point.

    It returns the same array object for as long as its value is sure to be the same. PyMC
    overwrites a point in place, so there only a read-only array is.
    """

    def __init__(self, variable: Tensor) -> None:
        self._variable = variable
        self._values = list(explicit_graph_inputs([variable]))
        self._shared = [v for v in graph_inputs([variable]) if isinstance(v, SharedVariable)]
        self._memo = Memo()
        if variable.owner:
            self._function = pytensor.function(self._values, variable, mode="FAST_COMPILE")

    def __call__(self, point: Point) -> np.ndarray:
        values = [np.asarray(point[str(v.name)]) for v in self._values]
        values = [x.view() if x.flags.writeable else x for x in values]
        inputs = values + [v.get_value(borrow=True) for v in self._shared]
        if not self._variable.owner:
            return inputs[0] if inputs else self._variable.data
        return self._memo("value", inputs, lambda: np.array(self._function(*values)))


class LabelReader:
    """For labels with no data."""

    def __init__(self, inputs: dict[str, Tensor]) -> None:
        self.inputs = {name: Expression(value) for name, value in inputs.items()}
        self.free, self._memo = {"labels": str(inputs["labels"].name)}, Memo()
        self.with_labels: tuple[str, ...] = ()

    def _derived[R](self, name: str, point: Point, of: Sequence[str], make: Callable[..., R]) -> R:
        inputs = [self.inputs[source](point) for source in of]
        return self._memo(name, inputs, lambda: make(*inputs))

    def labels(self, point: Point) -> np.ndarray:
        return np.array(self.inputs["labels"](point), np.int16, order="C")

    def field(self, point: Point) -> potts.Field:
        sources = [*PottsRV.parameters, *self.inputs.keys() & {"frames"}]

        def make(*inputs: Any) -> potts.Field:
            return field_of(inputs[: len(PottsRV.parameters)], self.labels(point).shape)

        return self._derived("field", point, sources, make)

    def sweep(
        self,
        point: Point,
        roles: Sequence[str],
        rng: np.random.Generator,
        memo: Memo,
        relabel: Relabel | None = None,
        tuning: int = 0,
    ) -> Point:
        """New values by role. It draws the `roles` and, with `relabel`, the labels."""
        field = self.field(point)
        assert relabel
        return {"labels": relabel(np.zeros((len(field.log_weights), len(field.inside))))}

    def path_log_prior(self, point: Point) -> float:
        return 0.0

    def check(self, point: Point) -> None:
        """PyMC checks no point that only custom steps see, and the kernels check no bounds."""
        values = {name: read(point) for name, read in self.inputs.items()}
        k = len(values["weights" if "weights" in values else "noise_var"])
        z = values["labels"]
        if not np.where(values.get("mask", z == -1), z == -1, np.isin(z, np.arange(k))).all():
            raise InputError(
                f"The labels start with values from {z.min()} to {z.max()}. They must lie from 0 "
                f"to {k - 1}, and be -1 exactly where the mask leaves a pixel out."
            )


class Reader(LabelReader):
    reach: Reach | None = None

    def __init__(self, texture: Texture) -> None:
        super().__init__(texture.inputs)
        self.model = texture.model
        self.free = texture.free
        self.with_labels = texture.model.with_labels
        self._priors = texture.priors
        if "pixel_mean" in texture.priors:  # the series then stay, and the means are offsets
            self.inputs["pixel_mean"] = self.inputs["pixel_mean.center"]
        known = self.inputs.keys() - {"pixel_mean", *self.model.latents}
        self._parameters = [name for name in (*self.model.theta.dims, "dof") if name in known]

    def priors(self, point: Point) -> dict[str, Any]:
        """The conjugate priors in the kernels' form, by parameter."""
        found = {}
        for role, op in self._priors.items():
            make = partial(op.prior, point[self.free[role]].shape)
            found[role] = self._derived(role, point, [f"{role}.{x}" for x in op.parameters], make)
        return found

    def latents(self, point: Point) -> Point:
        roles = self.model.latents.keys() - {"labels"}
        roles |= self.inputs.keys() & {"covariates"}
        others = {role: np.require(self.inputs[role](point), float, ["C", "W"]) for role in roles}
        return others | {"labels": self.labels(point)}

    def sweep(
        self,
        point: Point,
        roles: Sequence[str],
        rng: np.random.Generator,
        memo: Memo,
        relabel: Relabel | None = None,
        tuning: int = 0,
    ) -> Point:
        series, latents, priors = self.series(point), self.latents(point), self.priors(point)
        if flat := priors.get("pixel_mean"):
            latents["offsets"] = (point[self.free["pixel_mean"]] - flat.center).ravel()
        theta = self.theta(point)
        sweep = self.model.sweep(series, theta, latents, rng, roles, priors, memo, tuning)
        if factor := self.inputs.get("state_factor"):
            sweep.state_factor = lambda x: float(factor(point | {self.free["states"]: x}))
        sweep.run(relabel)
        arrays = sweep.theta.arrays(series.frame_shape) if priors else {}
        if flat:
            arrays["pixel_mean"] = flat.center.ravel() + sweep.point["offsets"]
        return sweep.point | {role: arrays[role] for role in priors}

    def table(self, point: Point, memo: Memo) -> tuple[np.ndarray, float]:
        """The model's `label_table`, and the log prior of its paths."""
        given = self.series(point), self.theta(point), self.latents(point)
        return self.model.label_table(*given, memo), self.path_log_prior(point)

    def path_log_prior(self, point: Point) -> float:
        if "states" not in self.model.latents or "transition" not in self.inputs:
            return 0.0
        paths = Paths(np.asarray(self.inputs["states"](point), float))
        return self.model.path_log_prior(self.theta(point), paths, self.series(point).edges)

    def theta(self, point: Point) -> Theta:
        names, make = self._parameters, self.model.theta.of
        return self._derived(
            "theta", point, names, lambda *x: make(dict(zip(names, x, strict=True)))
        )

    def series(self, point: Point) -> Series:
        def make(frames: np.ndarray, mean: np.ndarray, seen: np.ndarray, *_: object) -> Series:
            inside, seen = self.inputs["labels"](point) >= 0, seen.astype(bool, copy=False)
            if not inside.all():
                seen = seen & inside.reshape(inside.shape + (1,) * (frames.ndim - 3))
            clip = self.inputs["clip"](point) if "clip" in self.inputs else np.empty(0)
            if len(clip) not in (0, len(frames)):
                raise InputError(
                    f"clip has {len(clip)} entries. Give one for each of {len(frames)} frames."
                )
            series = Series.from_video(frames, mean, seen, edges=edges_of(clip, len(frames)))
            if not np.isfinite(series.energy).all():
                raise InputError("The frames hold NaN or infinity. Put 0 there, and False in seen.")
            return replace(series, reach=self.reach)

        left_out = "mask" if "mask" in self.inputs else "labels"
        sources = ["frames", "pixel_mean", "seen", left_out, *self.inputs.keys() & {"clip"}]
        return self._derived("series", point, sources, make)

    def check(self, point: Point) -> None:
        values: dict[str, Any] = {name: read(point) for name, read in self.inputs.items()}
        video, k = values["frames"].shape, len(values["noise_var"])
        n = values["loadings"].shape[-1] if "loadings" in values else 0
        lines = values["line_frequency"].shape[1] if "line_frequency" in values else 0
        sizes = dict(zip(VIDEO_DIMS, video, strict=False), layer=k, line=lines, loading=n)
        covariates, flat = values.get("covariates", np.empty((0, 0))), int(values.get("flat", 0))
        if covariates.shape != ((video[0], flat) if flat else (0, 0)):
            raise InputError(
                f"covariates has shape {covariates.shape}, but the video has {video[0]} frames and "
                f"its PixelLoadings have flat={flat}. Make them agree."
            )
        sizes["state"] = sizes["state_bis"] = n = n - 2 * lines - flat
        all_dims = self.model.theta.dims | self.model.latents | {"seen": VIDEO_DIMS}
        all_dims["weights"] = ("layer", "row", "col")[: np.ndim(values.get("weights", 0))]
        sizes |= {"channel_bis": sizes.get("channel", 1), "age": OPENING}
        sizes["look"] = np.shape(values.get("look_weights", [[]]))[1]
        near = np.shape(values.get("local_terms", ()))[-1:] == (len(NEAR),)
        sizes["offset"] = len(NEAR if near else STENCIL)
        if "gaps" in values:
            sizes["gap"] = len(Holes.of(self.series(point)).time)
            if sizes["gap"] != len(values["gaps"]):
                raise InputError("The missing values have changed. Build this model again.")
        for name in all_dims.keys() & values.keys():
            if not values[name].size or (name in OF_COLOR and values[name].shape[-1] == 1):
                continue  # it stands for an input that was left out
            shape = tuple(sizes[dim] for dim in all_dims[name] if dim in sizes)
            shape = shape[-values[name].ndim :] if name == "color_mix" else shape
            if values[name].shape != shape and (values[name].ndim or name not in _BROADCAST):
                raise InputError(
                    f"{name} has shape {values[name].shape}, but {k} layers, state dimension {n} "
                    f"and a video of shape {video} need {shape}."
                )
        if "transition" in values:
            Params(**{name: values[name] for name in (*DYNAMICS, "noise_var")})
        for name in (self.model.latents.keys() | self._parameters) - {"labels"}:
            lowest = 2 if name == "noise_dof" else 0 if name in _POSITIVE else -np.inf
            if not (lowest < values[name].min(initial=3) and values[name].max(initial=1) < np.inf):
                raise InputError(f"{name} starts outside ({lowest}, inf). Give it a valid value.")
        super().check(point)
