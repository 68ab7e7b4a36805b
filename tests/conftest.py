import gc
import logging

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

gc.set_threshold(20_000)  # graphs and compiling make millions of objects, which are slow to search
matplotlib.use("Agg")
logging.getLogger("pymc").setLevel(logging.WARNING)
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def scene():
    from ldt_ppl import datasets

    return datasets.simulate(2, shape=(20, 24), frames=40, state_dim=2, random_seed=0)


@pytest.fixture(scope="session", params=["hierarchical", "ldt", "aldt"])
def fitted(request, scene):
    """A fit of the first 34 frames with each model."""
    from cases import quick_fit

    video, labels = scene["video"][:34], scene["labels"]
    return quick_fit(video, 2, model=request.param, state_dim=2, init=labels, max_iter=8, draws=30)
