"""The package in processes that are set up in unusual ways."""

import os
import subprocess
import sys
import threading
import warnings

import pytest

from ldt_ppl.errors import VideoWarning
from ldt_ppl.runtime import hooks


def run(code, **variables):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.slow
def test_it_imports_and_runs_where_numba_has_nowhere_to_cache():
    code = (
        "import pkgutil, importlib, numpy as np, ldt_ppl\n"
        "for m in pkgutil.walk_packages(ldt_ppl.__path__, 'ldt_ppl.'):\n"
        "    importlib.import_module(m.name)\n"
        "from ldt_ppl.statespace.linalg import inverse_root, inverse_roots\n"
        "root = inverse_roots(np.full((1, 1, 1), 4.0), 0.0)[0]\n"
        "print(root.item(), inverse_root.stats.cache_path)"
    )
    only = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    assert run(code, NUMBA_CACHE_DIR=os.path.join(os.devnull, "cache"), **only) == "0.5 None"


@pytest.mark.slow
def test_pytensor_in_float32_changes_no_fit():
    code = (
        "import ldt_ppl as ldt\n"
        "video = ldt.datasets.simulate(2, shape=(12, 12), frames=12, random_seed=0)['video']\n"
        "fit = ldt.fit(video, 2, max_iter=2, random_seed=0)\n"
        "print(fit.params.noise_var.values.tolist(), fit.to_pymc()['frames'].dtype)"
    )
    assert run(code, PYTENSOR_FLAGS="floatX=float32") == run(code)


def test_each_thread_collects_only_its_own_warnings():
    found, both = {}, threading.Barrier(2)

    def work(name):
        with hooks.collecting() as found[name]:
            both.wait()
            hooks.warn(name, VideoWarning)
            both.wait()

    threads = [threading.Thread(target=work, args=(name,)) for name in "ab"]
    with warnings.catch_warnings(record=True, action="always") as shown:
        for thread in threads:
            thread.start()
        hooks.warn("main", VideoWarning)
        for thread in threads:
            thread.join()
    assert found == {"a": ["a"], "b": ["b"]}
    assert [(str(w.message), w.filename) for w in shown] == [("main", __file__)]
