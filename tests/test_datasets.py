import numpy as np
import pytest

from ldt_ppl.datasets import drifting, rings, simulate
from ldt_ppl.errors import InputError
from ldt_ppl.params import DIMS, Params

each_generator = pytest.mark.parametrize("make", [rings, simulate])


@each_generator
@pytest.mark.parametrize(("k", "shape"), [(1, (1, 1)), (6, (2, 3)), (3, (1, 9)), (4, (20, 30))])
def test_every_layer_appears(make, k, shape):
    data = make(k, shape=shape, frames=5, random_seed=0)
    assert data["video"].dims == ("time", "row", "col")
    assert data["video"].shape == (5, *shape)
    assert np.unique(data["labels"]).tolist() == list(range(k))


@each_generator
def test_the_seed_decides_the_video(make):
    first, again, other = (make(frames=3, random_seed=seed) for seed in (1, 1, 2))
    assert first.identical(again)
    assert not first["video"].equals(other["video"])


def test_simulated_video_follows_its_parameters():
    data = simulate(random_seed=0)
    params = Params(**{name: data[name] for name in DIMS if name in data})
    np.testing.assert_allclose(params.spectral_radius, 0.95)
    signal = (data["loadings"] * data["states"]).sum("state").isel(layer=data["labels"])
    noise = data["video"] - signal
    assert noise.var() == pytest.approx(1, abs=4 * np.sqrt(2 / noise.size))
    x = data["states"].values
    pushes = x[:, 1:] - x[:, :-1] @ data["transition"].values.mT
    assert pushes.var() == pytest.approx(1 - 0.95**2, rel=4 * np.sqrt(2 / pushes.size))


@each_generator
@pytest.mark.parametrize(
    "bad", [{"n_layers": 0}, {"shape": 5}, {"shape": (1, 2)}, {"frames": 1}, {"random_seed": -1}]
)
def test_bad_arguments_are_refused(make, bad):
    with pytest.raises(InputError):
        make(**bad)


def test_drifting_patches_enter_and_cross_with_the_contrast_of_the_background():
    scene = drifting(random_seed=0)
    video, labels = scene["video"].values, scene["labels"].values
    assert scene.identical(drifting(random_seed=0))
    assert [np.unique(labels[t]).tolist() for t in (0, -1)] == [[0, 2], [0, 1, 2]]
    first, last = (np.argwhere(labels[t] == 2).mean(axis=0) for t in (0, -1))
    assert last[0] == first[0]
    assert first[1] - last[1] > 50
    np.testing.assert_allclose([video[labels == j].std() for j in range(3)], 35, rtol=0.1)
