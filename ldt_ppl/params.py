"""The parameters of a layered dynamic texture."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import xarray as xr

from ldt_ppl.checks import MAX_LAYERS, finite_array, positive_number
from ldt_ppl.errors import InputError

DIMS = {
    "transition": ("layer", "state", "state_bis"),
    "state_cov": ("layer", "state", "state_bis"),
    "initial_mean": ("layer", "state"),
    "initial_cov": ("layer", "state", "state_bis"),
    "loadings": ("layer", "row", "col", "channel", "state"),
    "noise_var": ("layer",),
    "pixel_mean": ("row", "col", "channel"),
}
DYNAMICS = ("transition", "state_cov", "initial_mean", "initial_cov")
OPTIONAL = ("loadings", "pixel_mean")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Params:
    """K layers' dynamics, and how pixels see them. Arrays go in as anything array-like, and are
    kept as read-only DataArrays. Change one with `dataclasses.replace`.

    Attributes:
        transition: A, (layer, state, state_bis).
        state_cov: Q, the covariance of the state noise, (layer, state, state_bis).
        initial_mean: μ, (layer, state).
        initial_cov: S, (layer, state, state_bis).
        loadings: C, (layer, row, col[, channel], state). None for the hierarchical model.
        noise_var: r, (layer,).
        pixel_mean: (row, col[, channel]). None means zero.
        dof: ν of the hierarchical model's pixel scales. It is never estimated.
    """

    transition: Any
    state_cov: Any
    initial_mean: Any
    initial_cov: Any
    loadings: Any = None
    noise_var: Any
    pixel_mean: Any = None
    dof: float = 4.0

    def __post_init__(self) -> None:
        sizes: dict[str, int] = {}
        for name, all_dims in DIMS.items():
            if getattr(self, name) is None and name in OPTIONAL:
                continue
            array = finite_array(getattr(self, name), name, all_dims)
            grey = "channel" in all_dims and array.ndim < len(all_dims)
            dims = [dim for dim in all_dims if not (grey and dim == "channel")]
            _check_shape(name, array.shape, dims, sizes)
            if name.endswith("_cov"):
                _check_covariance(name, array)
            object.__setattr__(self, name, xr.DataArray(array, dims=dims, name=name))
        object.__setattr__(self, "dof", positive_number(self.dof, "dof"))
        if (self.noise_var <= 0).any():
            raise InputError("noise_var is not positive. Give each layer a variance above 0.")
        if self.n_layers > MAX_LAYERS:
            raise InputError(f"Params has {self.n_layers} layers. Use at most {MAX_LAYERS}.")

    @property
    def n_layers(self) -> int:
        return self.transition.shape[0]

    @property
    def state_dim(self) -> int:
        return self.transition.shape[1]

    @property
    def spectral_radius(self) -> xr.DataArray:
        """The largest modulus among each layer's eigenvalues of A. Above 1, paths explode."""
        radius = np.abs(np.linalg.eigvals(self.transition.values)).max(axis=1)
        return xr.DataArray(radius, dims="layer", name="spectral_radius")

    def __repr__(self) -> str:
        extras = "".join(
            f", {name} {'×'.join(map(str, array.shape))}"
            for name in OPTIONAL
            if (array := getattr(self, name)) is not None
        )
        noise, radius = (
            " ".join(f"{x:.3g}" for x in row.values[:8]) + " …" * (self.n_layers > 8)
            for row in (self.noise_var, self.spectral_radius)
        )
        return (
            f"Params: {self.n_layers} layers, state_dim {self.state_dim}{extras}\n"
            f"  noise_var: {noise}\n  spectral_radius: {radius}"
        )


FIELDS = tuple(field.name for field in fields(Params))


def check_params(params: Params, frame_shape: tuple[int, ...], needed: Collection[str]) -> None:
    """Raise unless `params` suit frames of this shape, and a model that has the `needed` fields."""
    if not isinstance(params, Params):
        raise InputError(f"params is a {type(params).__name__}. Pass a Params, such as fit.params.")
    for name in OPTIONAL[:-1]:
        if name in needed and getattr(params, name) is None:
            raise InputError(f"These Params have no {name}. Add them, or use their own model.")
        if name not in needed and getattr(params, name) is not None:
            raise InputError(
                f"These Params have {name}, which are no parameter of this model. "
                f"Pass {name}=None, or use their own model."
            )
    for name, part in (("loadings", slice(1, -1)), ("pixel_mean", slice(None))):
        array = getattr(params, name)
        if array is not None and array.shape[part] != frame_shape:
            raise InputError(
                f"{name} is for frames of shape {array.shape[part]}, but the video's are "
                f"{frame_shape}. Use parameters and a video of the same size and colour."
            )


def _check_shape(name: str, shape: tuple[int, ...], dims: list[str], sizes: dict[str, int]) -> None:
    """Compare with the sizes met so far, and add the new ones."""
    names = [dim.removesuffix("_bis") for dim in dims]
    wanted = ", ".join(f"{dim}={sizes[dim]}" if dim in sizes else dim for dim in names)
    if len(shape) != len(names) or any(
        size == 0 or sizes.setdefault(dim, size) != size
        for dim, size in zip(names, shape, strict=True)
    ):
        raise InputError(f"{name} has shape {shape}. Pass an array of shape ({wanted}).")


def _check_covariance(name: str, matrices: np.ndarray) -> None:
    for layer, matrix in enumerate(matrices):
        symmetric = np.abs(matrix - matrix.T).max() <= 1e-6 * np.abs(matrix).max()
        if not symmetric or np.linalg.eigvalsh(matrix)[0] <= 0:
            raise InputError(
                f"{name} of layer {layer} is not symmetric positive definite. "
                "Pass a covariance matrix whose eigenvalues are all above 0."
            )
