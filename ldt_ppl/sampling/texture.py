"""Find a layered dynamic texture in a PyMC model, and refuse one that the steps would get wrong.

The steps draw from exact conditionals. Those hold only if the labels, scales and loadings reach the
rest of the model through our own distributions and nothing else. Whatever else depends on the
layers' states becomes the input "state_factor", for which their step allows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.basic import transformed_conditional_logp
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import ancestors
from pytensor.tensor.shape import Shape

from ldt_ppl.distributions.base import Tensor, WholeRV, parameters_of
from ldt_ppl.distributions.labels import PottsRV, is_random, require_constants
from ldt_ppl.distributions.pixels import GapsRV, PixelLoadingsRV, PixelScalesRV
from ldt_ppl.distributions.priors import PriorRV, StableTransitionRV
from ldt_ppl.distributions.states import PixelStatesRV, StatePathsRV
from ldt_ppl.distributions.video import VideoRV
from ldt_ppl.errors import UnsupportedModelError
from ldt_ppl.models.base import Model

ROLES = {
    "labels": (PottsRV,),
    "states": (StatePathsRV, PixelStatesRV),
    "scales": (PixelScalesRV,),
    "loadings": (PixelLoadingsRV,),
    "gaps": (GapsRV,),
}


@dataclass(frozen=True)
class Texture:
    """One observed video and the variables behind it."""

    model: Model
    video: str  # the observed variable's name
    inputs: dict[str, Tensor]  # every parameter by name, and "frames", in terms of value variables
    free: dict[str, str]  # for each role that is ours to draw, its name in a point
    priors: dict[str, PriorRV]  # by parameter. Their arguments are the inputs "PARAMETER.NAME"


def lone_labels(model: pm.Model, variables: Sequence[Tensor]) -> dict[str, Tensor] | None:
    """The inputs of a Potts variable that no video takes, so that its posterior is its prior."""
    labels = variables[0]
    videos = (rv for rv in model.basic_RVs if isinstance(rv.owner.op, VideoRV))
    if (
        len(variables) > 1
        or not isinstance(labels.owner.op, PottsRV)
        or labels in ancestors(videos)
    ):
        return None
    _require_normalizer(labels)
    _check_children(model, [labels], {"labels": labels})
    return parameters_of(labels) | {"labels": model.rvs_to_values[labels]}


def _require_normalizer(labels: Tensor) -> None:
    require_constants(*(x for name, x in parameters_of(labels).items() if name != "strength"))


def find_texture(model: pm.Model, variables: Sequence[Tensor]) -> Texture:
    """The texture that the given free random variables belong to."""
    names = ", ".join(repr(rv.name) for rv in variables)
    videos = [
        rv
        for rv in model.observed_RVs
        if isinstance(rv.owner.op, VideoRV) and set(variables) <= taken_by(model, rv)
    ]
    if not videos:
        raise UnsupportedModelError(
            f"No one observed video takes {names} directly. Pass them, unchanged, to a "
            "video distribution, such as LayeredVideo, with observed=, or to its states. With "
            "several videos, give each its own steps; for draws without data, use pm.draw."
        )
    video = videos[0]
    inputs = parameters_of(video)
    ours = _members(model, video)
    free = {role: rv for role, rv in ours.items() if rv in model.free_RVs}
    if "labels" in ours:
        _require_normalizer(ours["labels"])
    for rv in ours.values():
        for name, parameter in parameters_of(rv).items():
            other: Tensor = inputs.setdefault(name, parameter)
            if other is not parameter and not equal_computations([other], [parameter]):
                raise UnsupportedModelError(
                    f"{rv.name!r} and {video.name!r} have different {name}. Pass both the same."
                )
    kind = video.owner.op.model(inputs)
    priors = _priors(inputs, variables)
    free |= priors
    _check_block(
        model, [role for role in kind.with_labels if 0 not in inputs[role].type.shape], free
    )
    shared = "states" in free and isinstance(free["states"].owner.op, StatePathsRV)
    others = _check_children(model, [video, *ours.values()], free, shared)
    inputs["frames"] = video
    for role, rv in priors.items():
        inputs |= {f"{role}.{name}": x for name, x in parameters_of(rv).items()}
    values = model.replace_rvs_by_values(list(inputs.values()))
    in_point = {role: model.rvs_to_values[rv].name for role, rv in free.items()}
    ops = {role: rv.owner.op for role, rv in priors.items()}
    inputs = dict(zip(inputs, values, strict=True))
    if others:
        inputs["state_factor"] = logp_of(model, others)
    return Texture(kind, str(video.name), inputs, in_point, ops)


def _members(model: pm.Model, video: Tensor) -> dict[str, Tensor]:
    """The video's unknowns that have our distributions, by role."""
    return {
        role: rv
        for role, rv in parameters_of(video).items()
        if rv in model.basic_RVs and isinstance(rv.owner.op, ROLES.get(role, ()))
    }


def logp_of(model: pm.Model, factors: Sequence[Tensor]) -> Tensor:
    """As `model.logp(factors)`, which would first spend a second on the logp of each video."""
    above = set(ancestors(factors))
    values = {rv: x for rv, x in model.rvs_to_values.items() if rv in above}
    transforms = {rv: model.rvs_to_transforms[rv] for rv in values}
    variables = [x for x in factors if x in values]
    terms = model.replace_rvs_by_values([x for x in factors if x not in values])
    if variables:
        terms += transformed_conditional_logp(
            variables, rvs_to_values=values, rvs_to_transforms=transforms
        )
    return pt.sum([term.sum() for term in terms])


def taken_by(model: pm.Model, video: Tensor) -> set[Tensor]:
    takers = [video, *_members(model, video).values()]
    return {parent for rv in takers for parent in parameters_of(rv).values()}


def _priors(inputs: dict[str, Tensor], variables: Sequence[Tensor]) -> dict[str, Tensor]:
    """Those of the variables that have conjugate priors, by the parameter that each one is."""
    found = {}
    for rv in (rv for rv in variables if isinstance(rv.owner.op, PriorRV)):
        roles, op = [role for role, x in inputs.items() if x is rv], rv.owner.op
        if len(roles) != 1 or roles[0] not in op.roles:
            raise UnsupportedModelError(
                f"{rv.name!r} is passed as {' and '.join(roles)}, but a {op.name} is conjugate as "
                f"one of {', '.join(op.roles)}. Use one of PyMC's own distributions for it."
            )
        if isinstance(op, StableTransitionRV) and is_random(*parameters_of(rv).values()):
            raise UnsupportedModelError(
                f"The mu or sigma of {rv.name!r} is random, and its normaliser is intractable. "
                "Make them constants, or use ConjugateNormal."
            )
        found[roles[0]] = rv
    return found


def _check_block(model: pm.Model, block: list[str], free: dict[str, Tensor]) -> None:
    """What is drawn at once with the labels must be there to draw, as it is."""
    for role in set(block) - free.keys():
        wanted = ROLES[role][-1].name
        raise UnsupportedModelError(
            f"The steps integrate out the {role} of this video. Make them a free {wanted} "
            "variable; with known loadings and one path for each layer, use LayeredVideo."
        )
    for rv in free.values():
        if model.rvs_to_transforms[rv] is not None:
            raise UnsupportedModelError(f"{rv.name!r} has a transform. Declare it without one.")


def _check_children(
    model: pm.Model, members: list[Tensor], free: dict[str, Tensor], on_states: bool = False
) -> list[Tensor]:
    """Refuse other factors on our variables. With `on_states`, return those on the states alone."""
    factors = []
    for child in [*model.basic_RVs, *model.potentials]:
        if child in members:
            parents = [v for name, v in parameters_of(child).items() if v is not free.get(name)]
        else:
            parents = child.owner.inputs if child in model.basic_RVs else [child]
        if child in model.observed_RVs:
            parents = [*parents, model.rvs_to_values[child]]
        shapes = [v for v in ancestors(parents) if v.owner and isinstance(v.owner.op, Shape)]
        reached = {*ancestors(parents, blockers=[*model.basic_RVs, *shapes])} & {*free.values()}
        foreign = not (child.owner and isinstance(child.owner.op, WholeRV))
        if on_states and foreign and reached == {free["states"]}:
            factors.append(child)
            continue
        for parent in reached:
            kind = "Potential" if child in model.potentials else "variable"
            raise UnsupportedModelError(
                f"The {kind} {child.name!r} depends on {parent.name!r} in a way that the blocked "
                "Gibbs steps don't account for, so their draws would be wrong. Remove that "
                "dependence, or make it a Deterministic if you only want to record it."
            )
    return factors
