"""Geweke's test. Alternating the steps with a fresh video must leave the joint distribution as it
is, so the chain has to agree with independent draws from a plain simulator."""

import numpy as np
import oracles
import pytest
from cases import GRAPHS, exact_posterior, layer_models, tiny
from pymc.step_methods.compound import CompoundStep

import ldt_ppl as ldt
from ldt_ppl.models import layered

PRIOR = ldt.LabelPrior(0.4, [1.0, 1.5], neighbors=8)
FRAMES, SWEEPS, BATCHES, LIMIT = 3, 3200, 40, 4.5


class Simulator:
    def __init__(self, graph):
        self.graph, self.rng = graph, np.random.default_rng(0)
        self.params = tiny(frames=FRAMES)[1]
        self.images, self.probs = exact_posterior(PRIOR, lambda z: 0.0)
        priors = [oracles.path_prior(model, FRAMES) for model in layer_models(self.params)]
        self.mean = np.array([prior.mean.ravel() for prior in priors])
        self.root = np.linalg.cholesky([prior.joint_cov for prior in priors])

    def latents(self):
        rng = self.rng
        z = self.images[rng.choice(len(self.probs), p=self.probs)]
        of = z if self.graph == "explicit" else np.arange(2)
        x = self.mean[of] + np.matvec(self.root[of], rng.normal(size=self.mean[of].shape))
        point = {"labels": z, "states": x.reshape(*of.shape, FRAMES, 2)}
        if self.graph == "hierarchical":
            point["scales"] = self.params.dof / rng.chisquare(self.params.dof, z.shape)
            point["loadings"] = np.sqrt(point["scales"])[..., None] * rng.normal(size=(2, 3, 2))
        return point

    def _signal_and_sd(self, point):
        z = point["labels"]
        x = point["states"] if self.graph == "explicit" else point["states"][z]
        c = point.get("loadings", self.params.loadings.values[z, *np.indices(z.shape)])
        sd = np.sqrt(point.get("scales", 1) * self.params.noise_var.values[z])
        return np.einsum("rcta,rca->trc", x, c), sd

    def video(self, point):
        signal, sd = self._signal_and_sd(point)
        return self.params.pixel_mean.values + signal + sd * self.rng.normal(size=signal.shape)

    def features(self, point, video):
        """Bounded or logarithmic, since the hierarchical model has heavy tails."""
        z, x = point["labels"], np.tanh(point["states"]).reshape(-1, FRAMES, 2)[:2]
        signal, sd = self._signal_and_sd(point)
        errors = (video - self.params.pixel_mean.values - signal) / sd
        log_s = np.log(point.get("scales", np.ones(z.shape)))
        parts = [z, z[0] == z[1], x, x**2, x[:, 1:] * x[:, :-1], z[0, :2, None, None] * x]
        parts += [z[0, :2, None, None] * x**2, np.tanh(errors**2).mean()]
        if "scales" in point:
            parts += [log_s.mean(), np.mean(log_s**2), np.mean(log_s * np.tanh(errors**2))]
            parts += [np.tanh(point["loadings"] ** 2).mean(axis=(0, 1))]
        return np.concatenate([np.ravel(part) for part in parts])


def largest_z_score(graph):
    simulator = Simulator(graph)
    independent = []
    for _ in range(SWEEPS):
        point = simulator.latents()
        independent.append(simulator.features(point, simulator.video(point)))
    model = GRAPHS[graph](simulator.video(point), simulator.params, PRIOR)
    kinds = [ldt.MRF] if graph == "explicit" else [ldt.MRF, ldt.FFBS]
    steps = CompoundStep([kind(model=model) for kind in kinds])
    steps.setup_chain(np.random.default_rng(1), tune=0, draws=SWEEPS)
    chained = []
    for _ in range(SWEEPS):
        video = simulator.video(point)
        model["frames"].set_value(video)
        point, _ = steps.step(point)
        chained.append(simulator.features(point, video))
    means = [
        np.reshape(x, (BATCHES, SWEEPS // BATCHES, -1)).mean(axis=1) for x in (independent, chained)
    ]
    error = np.sqrt(sum(x.var(axis=0, ddof=1) for x in means) / BATCHES)
    return np.max(np.abs(means[0].mean(axis=0) - means[1].mean(axis=0)) / error)


@pytest.mark.parametrize("graph", ["ldt", "explicit", "hierarchical"])
def test_the_steps_keep_the_joint_distribution(graph):
    assert largest_z_score(graph) < LIMIT


@pytest.mark.slow
def test_it_catches_a_label_table_with_the_wrong_noise_variances(monkeypatch):
    table = layered.table
    monkeypatch.setattr(layered, "table", lambda *args: table(*args[:3], args[3][::-1]))
    assert largest_z_score("ldt") > LIMIT


@pytest.mark.slow
def test_it_catches_a_state_step_that_forgets_to_weight_by_one_over_s(monkeypatch):
    evidence = layered.evidence
    monkeypatch.setattr(layered, "evidence", lambda y, w, c: evidence(y, np.sign(w), c))
    assert largest_z_score("hierarchical") > LIMIT
