"""The options of `fit`, checked against each other and against the video before any work."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ldt_ppl.checks import MAX_LAYERS, label_image, one_of, whole_number
from ldt_ppl.errors import InputError
from ldt_ppl.fitting.em import Limits
from ldt_ppl.labels.prior import LabelPrior, check_known, prior_arrays
from ldt_ppl.models.base import Model
from ldt_ppl.params import FIELDS, OF_SOME_MODELS, Params, check_params
from ldt_ppl.record import FitRecord
from ldt_ppl.runtime.memory import require_memory
from ldt_ppl.search import MOST_REGIONS
from ldt_ppl.video.footage import Footage
from ldt_ppl.video.inputs import Response, checked_inputs, require_identified


@dataclass(frozen=True)
class Plan:
    """What to fit, and whatever the caller gave to start from."""

    n_layers: int | None  # None is "auto"
    state_dim: int | None  # likewise
    fixed: frozenset[str]
    prior: LabelPrior | None
    labels: np.ndarray | None = None
    params: Params | None = None
    states: np.ndarray | None = None
    known: np.ndarray | None = None
    alternatives: xr.DataArray | None = None

    @property
    def needs_search(self) -> bool:
        return self.labels is None and (self.params is None or self.known is not None)


def layers_of(n_layers: Any, init: Any, prior: LabelPrior | None) -> Any:
    """`n_layers` or, if that is "auto", the number that the start or the prior's weights imply."""
    if not _is_auto(n_layers):
        return n_layers
    if isinstance(init, FitRecord | Params):
        return init.n_layers
    if (weights := getattr(prior, "weights", None)) is not None:
        return len(weights)
    return n_layers if init is None else max(int(label_image(init, "init").max()) + 1, 1)


def check_memory(
    shape: tuple[int, ...],
    model: Model,
    n_layers: Any,
    state_dim: Any,
    limits: Limits,
    gaps: bool = False,
    slots: int = MOST_REGIONS,
) -> None:
    """Refuse, from the shape alone, a fit whose largest arrays would not fit in memory.

    Until the `slots` of its `Reach` are known, it may be that most of many layers are small.
    """
    k = MOST_REGIONS if _is_auto(n_layers) else whole_number(n_layers, "n_layers")
    n = model.state_dim if state_dim is None else state_dim
    n = (
        model.state_dims[-1]
        if n is None or _is_auto(n)
        else whole_number(n, "state_dim", model.state_dims[0])
    )
    k, n = min(k, MAX_LAYERS), min(n, shape[0])
    frames, series, pixels = shape[0], float(np.prod(shape[1:])), float(shape[1] * shape[2])
    j = min(k, slots)
    per_series = model.floats_per_series(j, n, frames) + gaps * model.floats_for_gaps(j, frames)
    per_draw = 2 * pixels + 8 * k * frames * n
    size = 8 * (series * per_series + pixels * (10 * k + 20) + 12 * k * frames * n * n)
    require_memory(
        size + limits.chains * limits.draws * per_draw,
        f"Fitting {'×'.join(map(str, shape))} values",
        "Read fewer frames or smaller ones (--frames, --max-side), or lower state_dim or draws.",
    )


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def is_fit_of(init: Any, video: np.ndarray) -> bool:
    return isinstance(init, FitRecord) and np.array_equal(init.video, video, equal_nan=True)


def make_plan(
    footage: Footage,
    model: Model,
    n_layers: Any,
    state_dim: Any,
    prior: LabelPrior | None,
    init: Any,
    fixed: Iterable[str],
    known: Any,
) -> Plan:
    names = [fixed] if isinstance(fixed, str) else list(fixed or ())
    held = frozenset(one_of(name, "A name in fixed", FIELDS) for name in names)
    k = None if _is_auto(n_layers) else check_layers(n_layers, footage)
    labels: Any = None
    params = states = None
    if isinstance(init, FitRecord):
        labels = init.labels
        if held or (init.model == model.name and state_dim in (None, init.params.state_dim)):
            params = init.params
        if is_fit_of(init, footage.video):
            prior = init.label_prior if prior is None else prior
            if params is not None and init.states is not None and init.model == model.name:
                states = np.array(init.states)
    elif isinstance(init, Params):
        params = init
    else:
        labels = init
    if held and params is None:
        raise InputError("fixed takes its values from init. Pass a Params or a Fit as init.")
    for name in sorted(held & set(OF_SOME_MODELS) - set(model.parameters)):
        raise InputError(f"The {model.name} model estimates no {name}. Take them out of fixed.")
    if isinstance(init, FitRecord | Params) and init.n_layers != k:
        raise InputError(f"init has {init.n_layers} layers, but n_layers is {k}. Make them agree.")
    if params is not None:
        check_params(params, footage.frame_shape, model.parameters)
    known = _known(footage, k, getattr(prior, "known", None) if known is None else known)
    if labels is not None and k is not None:
        labels = _start_labels(labels, footage, k, known, all_used=not isinstance(init, FitRecord))
    if prior is not None:
        prior_arrays(prior, k or MOST_REGIONS, footage.inside.shape)
    n, rivals = _state_dim(footage, model, state_dim, params), _rivals(init, footage, known)
    return Plan(k, n, held, prior, labels, params, states, known, rivals)


def inputs_of(inputs: Any, init: Any, video: np.ndarray, model: Model) -> pd.DataFrame | None:
    """Those that were given, or else those of the fit that is continued."""
    if inputs is None and is_fit_of(init, video) and init.inputs is not None:
        inputs = init.inputs["inputs"]
    if inputs is None:
        return None
    if "scales" not in model.latents:
        raise InputError(
            f"The {model.name} model takes no inputs. Use the local or hierarchical one."
        )
    require_identified(table := checked_inputs(inputs, len(video)))
    return table


def with_response(prior: LabelPrior, response: Response, labels: Any, k: int) -> LabelPrior:
    """Let each pixel's response weigh on its label, as the starting `labels` suggest."""
    if labels is None or k == 1 or np.ndim(prior.weights) > 1:
        return prior
    given = 1.0 if prior.weights is None else prior.weights[:, None, None]
    return replace(prior, weights=given * response.label_weights(labels, k))


def _known(footage: Footage, k: int | None, given: Any) -> np.ndarray | None:
    if given is None:
        return None
    known = check_known(given, k or MOST_REGIONS, footage.inside.shape)
    return np.where(footage.inside, known, -1).astype(np.int16)


def _rivals(init: Any, footage: Footage, known: np.ndarray | None) -> xr.DataArray | None:
    """Those of a fit that is continued, unless another mask or new scribbles overrule them."""
    rivals = init.alternatives if isinstance(init, FitRecord) else None
    if rivals is None or (len(rivals) == 1 and "doubt" not in rivals.coords):  # no search
        return None
    obeys = known is None or ((rivals.values == known) | (known < 0)).all()
    if not (obeys and np.array_equal(rivals[0] >= 0, footage.inside)):
        return None
    if known is None or "doubt" not in rivals.coords:
        return rivals
    return rivals.assign_coords(doubt=rivals.doubt * (known < 0))


def check_layers(n_layers: Any, footage: Footage) -> int:
    k, pixels = whole_number(n_layers, "n_layers"), int(footage.inside.sum())
    if k > pixels:
        raise InputError(
            f"n_layers is {k}, but the video has {pixels} pixels. Ask for fewer layers."
        )
    if k > MAX_LAYERS:
        raise InputError(f"n_layers is {k}. Ask for at most {MAX_LAYERS}.")
    return k


def _start_labels(
    image: Any, footage: Footage, k: int, known: np.ndarray | None, all_used: bool
) -> np.ndarray:
    labels = label_image(image, "init", k).astype(np.int16)
    if labels.shape != footage.inside.shape:
        raise InputError(
            f"init has shape {labels.shape}. Pass labels like a frame, {footage.inside.shape}."
        )
    labels[~footage.inside] = -1
    labels = labels if known is None else np.where(known < 0, labels, known)
    if all_used and (unused := np.setdiff1d(np.arange(k), labels)).size:
        raise InputError(f"init has no pixel in layer {unused[0]}. Give each of {k} layers some.")
    return labels


def _state_dim(footage: Footage, model: Model, asked: Any, params: Params | None) -> int | None:
    frames = int(footage.present.sum())
    n = model.state_dim and max(min(model.state_dim, frames // 2), 1)
    if params is not None:
        n = params.state_dim
        if asked not in (None, n):
            raise InputError(f"state_dim is {asked!r}, but init has {n}. Leave state_dim out.")
    elif asked is not None:
        n = None if _is_auto(asked) else int(asked)
    if frames < 3:
        raise InputError(f"{frames} frames are too few to show a motion. Pass 20 or more.")
    if frames < (least := model.state_dims[0] if n is None else n) + 2:
        remedy = f"Pass more frames, or a state_dim of at most {frames - 2}"
        raise InputError(
            f"{frames} frames are too few for state_dim {least}: it needs {least + 2}. {remedy}."
        )
    return n
