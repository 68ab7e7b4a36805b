"""The posterior of each layer's response to the inputs.

A fit's graph holds the video less its fitted response. What that estimate missed is left to
loadings with a flat prior on `covariates`, so the estimate only centres the problem. In the local
model those loadings act on the errors, which is why the covariates include the stages' last values.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from ldt_ppl.distributions.base import Tensor, parameters_of
from ldt_ppl.models.local import stencil
from ldt_ppl.models.local.recursion import Recursion
from ldt_ppl.models.local.state import LocalTheta
from ldt_ppl.record import FitRecord
from ldt_ppl.runtime.hooks import allow_object_mode
from ldt_ppl.video.grid import OPENING
from ldt_ppl.video.inputs import STAGES, Response, orthonormal


def covariates(fit: FitRecord, response: Response) -> np.ndarray:
    """(time, covariate), each with a mean of 0 and a mean square of 1."""
    x, ages = response.stages(), stencil.ages(response.edges)
    lags = range(1 if fit.params.local_terms is None else OPENING + 1)
    earlier = [x[np.arange(len(x)) - np.minimum(ages, lag)] for lag in lags]
    return orthonormal(np.hstack(earlier)) * np.sqrt(len(x))


class LastingChange(Op):
    """Maps labels, loadings on the covariates and any local terms to (layer, input) responses.

    It finds the video that those loadings drive, and regresses each layer's mean on the stages.
    """

    def __init__(self, fit: FitRecord, response: Response, alive: np.ndarray) -> None:
        self.response, self.covariates, self.k = response, covariates(fit, response), fit.n_layers
        self.theta = None if fit.params.local_terms is None else LocalTheta.of(vars(fit.params))
        self.alive = alive.reshape(*alive.shape[:2], -1) & (fit.labels.values >= 0)[..., None]
        weights = (
            np.linalg.pinv(
                response.stages() / (sizes := response.stages().std(axis=0) + 1e-300), 1e-6
            )
            / sizes[:, None]
        )
        self.reading = weights.reshape(-1, STAGES, weights.shape[1]).sum(axis=1)  # (input, time)
        allow_object_mode(str(self))

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, inputs, [pt.dmatrix()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        labels, loadings, *terms = inputs
        loadings = loadings.reshape(*self.alive.shape, -1) * self.alive[..., None]
        video = np.tensordot(self.covariates, loadings, (1, -1))
        if self.theta:
            theta = replace(self.theta, terms=terms[0].reshape(self.theta.terms.shape))
            recursion = Recursion(theta.terms, theta.mix, labels, self.alive)
            rho = np.sqrt(theta.factors[labels])
            for frame, age in zip(video, stencil.ages(self.response.edges), strict=True):
                if not age:
                    recursion.restart()
                frame[:] = recursion.step((rho[..., age] * frame)[..., None])[..., 0]
        member = labels.ravel() == np.arange(self.k)[:, None]
        changes = self.reading @ video.mean(axis=3).reshape(len(video), -1)
        more = member @ changes.T / np.maximum(member.sum(axis=1, keepdims=True), 1)
        outputs[0][0] = self.response.lasting(labels, self.k) + more


def declare_response(graph: pm.Model, fit: FitRecord, response: Response) -> None:
    inputs = parameters_of(graph["video"])
    change = LastingChange(fit, response, graph["seen"].get_value(borrow=True).any(axis=0))
    terms = [inputs["local_terms"]] if change.theta else []
    loadings = inputs["loadings"][..., -change.covariates.shape[1] :]
    graph.add_coord("input", list(response.inputs.columns))
    pm.Deterministic(
        "response", change(inputs["labels"], loadings, *terms), dims=("layer", "input")
    )
