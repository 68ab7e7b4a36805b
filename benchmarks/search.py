"""Measure the start: generated scenes, `auto`, restarts, the parts of the cost and shifted labels.

    python benchmarks/search.py DIR

DIR is a folder of .npz files, as for accuracy.py.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from accuracy import fitted
from scipy import ndimage

from ldt_ppl.datasets import rings, simulate
from ldt_ppl.labels.agreement import rand_index
from ldt_ppl.search import AUTO_LAYERS, RESTARTS, Proposal, Survey, propose, survey
from ldt_ppl.video.footage import check_footage


def best(surveyed: Survey, n_layers: int, restarts: int = RESTARTS) -> Proposal:
    rng = np.random.default_rng(0)
    return min((propose(surveyed, n_layers, rng) for _ in range(restarts)), key=lambda p: p.cost)


def surveyed(video: np.ndarray) -> Survey:
    return survey(check_footage(video), np.random.default_rng(0))


def report_auto(name: str, cases: list[tuple[Survey, np.ndarray]]) -> None:
    errors = np.array(
        [
            min((best(s, k) for k in AUTO_LAYERS), key=lambda p: p.criterion).labels.max() - z.max()
            for s, z in cases
        ]
    )
    right, near = np.sum(errors == 0), np.sum(abs(errors) <= 1)
    print(f"auto, {name}: right on {right} and within one on {near} of {len(cases)}", flush=True)


def generated() -> None:
    for make, sizes in ((rings, (2, 3, 4)), (simulate, (3,))):
        scenes = [make(2 + i % 3, random_seed=10 + i) for i in range(10)]
        report_auto(make.__name__, [(surveyed(d.video), d.labels.values) for d in scenes])
        for model in ("hierarchical", "ldt"):
            scenes = [(make(k, random_seed=i), k) for k in sizes for i in range(5)]
            scores = [rand_index(fitted(d.video, k, 0, model=model), d.labels) for d, k in scenes]
            print(f"{make.__name__}, {model}: mean {np.mean(scores):.3f}, least {min(scores):.3f}")


def ablate(cases: list[tuple[Survey, np.ndarray]]) -> None:
    for name, restarts, ties in (
        (f"{RESTARTS} restarts", RESTARTS, 1.0),
        ("1 restart", 1, 1.0),
        ("1 restart, no ties", 1, 0.0),
    ):
        began, scores = time.process_time(), []
        for s, z in cases:
            changed = replace(s, regions=s.regions._replace(ties=ties * s.regions.ties))
            scores.append(rand_index(best(changed, z.max() + 1, restarts).labels, z))
        seconds = (time.process_time() - began) / len(cases)
        print(f"{name}: Rand {np.mean(scores):.3f}, {seconds:.2f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    files = [dict(np.load(path)) for path in sorted(parser.parse_args().folder.glob("*.npz"))]
    if not files:
        parser.error("DIR holds no .npz files")
    generated()
    began = time.process_time()
    cases = [(surveyed(data["video"]), data["labels"]) for data in files]
    print(f"survey: {(time.process_time() - began) / len(cases):.2f} s")
    ablate(cases)
    scores = []
    for data in files:
        truth = data["labels"]
        shifted = ndimage.shift(truth, (0, 3), order=0, mode="nearest")
        labels = fitted(data["video"], truth.max() + 1, 0, init=shifted)
        scores.append([rand_index(shifted, truth), rand_index(labels, truth)])
    print("labels shifted by 3 pixels: Rand {:.3f}, then {:.3f}".format(*np.mean(scores, axis=0)))
    report_auto("DIR", cases)


if __name__ == "__main__":
    main()
