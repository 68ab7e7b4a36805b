"""What each kind of video supplies to the steps: a table of log-likelihoods, the variables that
are drawn at once with the labels, and an update of the state paths."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ldt_ppl.distributions.labels import field_of
from ldt_ppl.distributions.states import DYNAMICS
from ldt_ppl.distributions.video import HierarchicalVideoRV, LayeredVideoRV, MarginalVideoRV
from ldt_ppl.errors import InputError
from ldt_ppl.kernels import basis, chain, dynamics, hierarchical, layered, pixelwise
from ldt_ppl.kernels.dynamics import Dynamics, Paths
from ldt_ppl.labels import potts
from ldt_ppl.params import Params
from ldt_ppl.steps.graph import Texture
from ldt_ppl.steps.reader import Expression, Memo, Point
from ldt_ppl.video.series import Series

type Rng = np.random.Generator
type Followers = Callable[[np.ndarray, Rng], dict[str, np.ndarray]]  # given flat labels

REFRESH = 256  # incremental sums gather rounding error, so they start afresh this often


def _nothing(labels: np.ndarray, rng: Rng) -> dict[str, np.ndarray]:
    return {}


class Conditionals:
    """Reads the graph. A subclass adds the mathematics of one model."""

    with_labels: tuple[str, ...] = ()  # the roles that are drawn in one block with the labels

    def __init__(self, texture: Texture) -> None:
        self.free = texture.free
        self._inputs = {name: Expression(value) for name, value in texture.inputs.items()}
        self.reset()

    def reset(self) -> None:
        self._memo = Memo()

    def read(self, name: str, point: Point) -> np.ndarray:
        return self._inputs[name](point)

    def derived[R](self, name: str, point: Point, of: tuple[str, ...], make: Callable[..., R]) -> R:
        inputs = [self.read(source, point) for source in of]
        return self._memo(name, inputs, lambda: make(*inputs))

    def labels(self, point: Point) -> np.ndarray:
        return np.array(self.read("labels", point), dtype=np.int8).ravel()

    def paths(self, point: Point) -> Paths:
        return Paths(np.ascontiguousarray(self.read("states", point), dtype=float))

    def dynamics(self, point: Point) -> Dynamics:
        return self.derived(
            "dynamics", point, DYNAMICS, lambda *xs: Dynamics(*(np.array(x, float) for x in xs))
        )

    def field(self, point: Point) -> potts.Field:
        return self.derived(
            "field",
            point,
            ("weights", "coupling", "mask", "frames"),
            lambda weights, coupling, mask, y: field_of(weights, coupling, mask, y.shape[1:3]),
        )

    def series(self, point: Point) -> Series:
        def make(frames: np.ndarray, mean: np.ndarray, seen: np.ndarray, *_: object) -> Series:
            inside = self.read("labels", point) >= 0
            seen = seen.astype(bool, copy=False)
            if not inside.all():
                seen = seen & inside.reshape(inside.shape + (1,) * (frames.ndim - 3))
            series = Series.from_video(frames, mean, seen)
            if not np.isfinite(series.energy).all():
                raise InputError("The frames hold NaN or infinity. Put 0 there, and False in seen.")
            return series

        left_out = "mask" if "mask" in self._inputs else "labels"
        return self.derived("series", point, ("frames", "pixel_mean", "seen", left_out), make)

    def loadings(self, point: Point) -> np.ndarray:
        """(K, M, n), where they are parameters."""
        return self.derived(
            "loadings",
            point,
            ("loadings",),
            lambda c: np.require(c, float, ["C", "W"]).reshape(len(c), -1, c.shape[-1]),
        )

    def check(self, point: Point) -> None:
        """PyMC checks no point that only custom steps see, and the kernels check no bounds."""
        values: dict[str, Any] = {name: self.read(name, point) for name in self._inputs}
        frames, *frame = values["frames"].shape
        k, n = len(values["noise_var"]), values["loadings"].shape[-1]
        image = tuple(frame[:2])
        shapes = {
            "labels": [image],
            "weights": [(k,)],
            "states": [(k, frames, n), (*image, frames, n)],
            "scales": [image],
            "loadings": [(*frame, n) if "scales" in values else (k, *frame, n)],
            "transition": [(k, n, n)],
            "pixel_mean": [tuple(frame), ()],
            "seen": [(frames, *frame), ()],
        }
        for name in shapes.keys() & values.keys():
            if values[name].shape not in shapes[name]:
                raise InputError(
                    f"{name} has shape {values[name].shape}, but {k} layers, state dimension {n} "
                    f"and a video of shape {(frames, *frame)} need {shapes[name][0]}."
                )
        if "transition" in values:
            Params(**{name: values[name] for name in (*DYNAMICS, "noise_var")})
        for name in {"states", "loadings", "scales", "noise_var", "dof"} & values.keys():
            lowest = -np.inf if name in ("states", "loadings") else 0
            if not (lowest < values[name].min() and values[name].max() < np.inf):
                raise InputError(f"{name} starts outside ({lowest}, inf). Give it a valid value.")
        z = values["labels"]
        left_out = values.get("mask", z == -1)
        if not np.where(left_out, z == -1, np.isin(z, np.arange(k))).all():
            raise InputError(
                f"The labels start with values from {z.min()} to {z.max()}. They must lie from 0 "
                f"to {k - 1}, and be -1 exactly where the mask leaves a pixel out."
            )

    def state_log_prior(self, point: Point) -> float:
        if "transition" not in self._inputs:
            return 0.0
        return dynamics.log_density(self.dynamics(point), self.paths(point).sums())

    def label_table(self, point: Point) -> tuple[np.ndarray, Followers]:
        """(K, N) log-likelihoods, and a function that draws `with_labels` for the new labels."""
        raise NotImplementedError

    def draw_states(self, point: Point, rng: Rng) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def _ffbs(self, point: Point, evidence: chain.Evidence, rng: Rng) -> np.ndarray:
        scaled = evidence.over(self.read("noise_var", point))
        conditional = chain.condition(self.dynamics(point), scaled)
        return chain.sample(conditional, rng.standard_normal(evidence.shift.shape))


class Layered(Conditionals):
    def label_table(self, point: Point) -> tuple[np.ndarray, Followers]:
        inputs = self.series(point), self.paths(point), self.loadings(point)
        return layered.table(*inputs, self.read("noise_var", point)), _nothing

    def draw_states(self, point: Point, rng: Rng) -> dict[str, np.ndarray]:
        """Only pixels whose label has changed are added to the sums, or taken from them."""
        series, loadings, labels = self.series(point), self.loadings(point), self.labels(point)
        last: dict = self._memo("evidence", (series, loadings), dict)
        if not last or last["age"] == REFRESH:
            member = potts.one_hot(labels, len(loadings))
            last.update(age=0, sums=layered.evidence(series, member, loadings)[0])
        elif (labels != last["labels"]).any():
            change = potts.one_hot(labels, len(loadings))
            change -= potts.one_hot(last["labels"], len(loadings))
            more = layered.evidence(series, change, loadings)[0]
            last.update(age=last["age"] + 1, sums=dynamics.add_up([last["sums"], more]))
        last["labels"] = labels
        return {"states": self._ffbs(point, last["sums"], rng)}


class Hierarchical(Conditionals):
    with_labels = ("scales", "loadings")

    def label_table(self, point: Point) -> tuple[np.ndarray, Followers]:
        noise_var, dof = self.read("noise_var", point), float(self.read("dof", point))
        collapsed = hierarchical.Collapsed(self.series(point), self.paths(point), noise_var, dof)

        def follow(labels: np.ndarray, rng: Rng) -> dict[str, np.ndarray]:
            return dict(zip(self.with_labels, collapsed.draw(labels, rng), strict=True))

        return collapsed.table, follow

    def draw_states(self, point: Point, rng: Rng) -> dict[str, np.ndarray]:
        series, labels, dyn = self.series(point), self.labels(point), self.dynamics(point)
        k, n = dyn.initial_mean.shape
        loadings = np.require(self.read("loadings", point), float, ["C", "W"]).reshape(-1, n)
        weights = potts.one_hot(labels, k) / self.read("scales", point).ravel()
        evidence, gram = layered.evidence(series, weights, [loadings] * k)
        states = self._ffbs(point, evidence, rng)
        layers = hierarchical.series_layers(series, labels)
        bases = basis.draw_bases(
            dyn, states, gram, np.bincount(layers + 1, minlength=k + 1)[1:], rng
        )
        return {
            "states": states @ bases.mT,
            "loadings": hierarchical.by_layer(loadings, layers, np.linalg.inv(bases)),
        }


class Marginal(Conditionals):
    def state_log_prior(self, point: Point) -> float:
        return 0.0

    def label_table(self, point: Point) -> tuple[np.ndarray, Followers]:
        inputs = self._pixel_models(point)
        return self._memo("table", inputs, lambda: pixelwise.table(*inputs)), _nothing

    def _pixel_models(self, point: Point) -> tuple[Series, Dynamics, np.ndarray, np.ndarray]:
        noise_var = self.read("noise_var", point)
        return self.series(point), self.dynamics(point), self.loadings(point), noise_var


class Explicit(Marginal):
    with_labels = ("states",)

    def label_table(self, point: Point) -> tuple[np.ndarray, Followers]:
        def follow(labels: np.ndarray, rng: Rng) -> dict[str, np.ndarray]:
            noise = rng.standard_normal((len(labels), *self.read("states", point).shape[2:]))
            return {"states": pixelwise.draw_states(*self._pixel_models(point), labels, noise)}

        return super().label_table(point)[0], follow


def conditionals_for(texture: Texture) -> Conditionals:
    kinds = {LayeredVideoRV: Layered, HierarchicalVideoRV: Hierarchical, MarginalVideoRV: Marginal}
    per_pixel = "states" in texture.inputs and texture.inputs["states"].ndim == 4
    return (Explicit if per_pixel else kinds[type(texture.op)])(texture)
