"""Scribbles bind everywhere, and a fit keeps its rival segmentations."""

import matplotlib.pyplot as plt
import numpy as np
import oracles
import pymc as pm
import pytest
import xarray as xr
from cases import exact_likelihood, exact_posterior, quick_fit, sample, tiny

import ldt_ppl as ldt
from ldt_ppl.errors import InputError

SCENE = ldt.datasets.rings(3, shape=(36, 36), frames=30, random_seed=0)
VIDEO, WANTED = SCENE["video"], np.array([2, 0, 1])[SCENE["labels"]]
KNOWN = np.where(np.indices((36, 36))[0] == 18, WANTED, -1)
KNOWN[0, 0] = 2  # against all the evidence


@pytest.mark.parametrize("update", ["site", "cluster"])
def test_known_labels_match_enumeration(update):
    (video, params), known = tiny(), np.array([[1, -1, -1], [-1, -1, 0]])
    prior = ldt.LabelPrior(0.6, [1.0, 1.6], known=known)
    likelihood = exact_likelihood("ldt", *tiny())

    def obeyed(z):
        return 0.0 if (z == known)[known >= 0].all() else -np.inf

    model = ldt.ldt_model(video, params, prior)
    images, probs = exact_posterior(prior, lambda z: likelihood(z) + obeyed(z))
    draws = sample(model, 2000, mrf={"label_update": update}).posterior["labels"].values[0]
    oracles.assert_mean(draws, np.tensordot(probs, images, 1), batches=40)
    draws = pm.draw(model["labels"], 300, random_seed=0, mode="FAST_COMPILE")
    oracles.assert_mean(draws, np.tensordot(exact_posterior(prior, obeyed)[1], images, 1))
    assert pm.logp(model["labels"], np.zeros((2, 3), np.int8)).eval(mode="FAST_COMPILE") == -np.inf


@pytest.mark.parametrize("inference", ["gibbs", "variational"])
@pytest.mark.parametrize("model", ["hierarchical", "local", "ldt", "aldt"])
def test_scribbles_are_kept_and_number_the_layers(model, inference):
    fit = quick_fit(VIDEO, 3, model=model, inference=inference, known=KNOWN)
    given = KNOWN >= 0
    for labels in (fit.labels, fit.idata.posterior["labels"], fit.alternatives):
        assert (labels.values[..., given] == KNOWN[given]).all()
    np.testing.assert_allclose(fit.label_probs.max("layer").values[given], 1)
    assert np.mean(fit.labels.values == WANTED) > 0.97


def test_scribbles_stay_with_the_fit(tmp_path):
    quick_fit(VIDEO, "auto", known=KNOWN, state_dim=2).save(tmp_path / "fit.nc")
    fit = ldt.load(tmp_path / "fit.nc")
    assert fit.n_layers == 3 and quick_fit(VIDEO, 3, init=fit).labels[0, 0] == 2
    drawn = fit.sample(10, tune=0, chains=2, cores=1, random_seed=0, progressbar=False)
    for idata in (sample(fit.to_pymc(), 5), drawn):
        assert (idata.posterior["labels"].values[..., KNOWN >= 0] == KNOWN[KNOWN >= 0]).all()
    turned = ldt.diagnostics.align(fit, SCENE["labels"])
    assert (
        turned.label_prior.known[0, 0] == turned.alternatives[0, 0, 0] == turned.labels[0, 0] == 0
    )


@pytest.mark.parametrize(
    ("known", "message"),
    [(KNOWN[1:], "known has shape"), (KNOWN + 1, "from 0 to 2"), (KNOWN / 2, "whole")],
)
def test_bad_scribbles(known, message):
    with pytest.raises(InputError, match=message):
        ldt.fit(VIDEO, 3, known=known)


def test_rivals_count_in_the_probabilities_and_init_keeps_them(tmp_path):
    found = quick_fit(VIDEO, 2)
    first = found.alternatives[0].values
    other = np.where(np.indices((36, 36))[1] < 9, 1 - first, first).astype(np.int8)
    rivals = (
        found.alternatives[[0, 0]]
        .copy(data=[first, other])
        .assign_coords(weight=("alternative", [0.7, 0.3]))
    )
    ldt.Fit(**vars(found) | {"alternatives": rivals}).save(tmp_path / "fit.nc")
    fit = quick_fit(VIDEO, 2, init=ldt.load(tmp_path / "fit.nc"))
    xr.testing.assert_identical(fit.alternatives, rivals)
    stated = fit.label_probs.max("layer").values
    assert (
        np.median(stated[first != other]) == pytest.approx(0.7, abs=0.02)
        and np.median(stated[first == other]) > 0.99
    )
    np.testing.assert_array_equal(fit.labels, fit.label_probs.argmax("layer"))
    assert [ax.get_title()[-5:] for ax in ldt.plots.alternatives(fit)] == ["0.700", "0.300"]
    plt.close("all")
    started = quick_fit(VIDEO, 2, init=fit.alternatives[1])
    assert (started.alternatives == started.labels).all() and started.alternatives.weight == [1]
    assert quick_fit(VIDEO, 2, init=fit, mask=np.eye(36)).alternatives.weight == [1]
