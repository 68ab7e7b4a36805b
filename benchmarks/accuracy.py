"""Score segmentations of videos whose true labels are known.

    python benchmarks/accuracy.py DIR [--methods NAME...] [--sheet FILE.png]

DIR holds .npz files with `video` and `labels`. A file's condition is its name up to the first
hyphen. Every method is given the true number of layers, and nothing else.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from baselines import log_spectra, optical_flow
from matplotlib.figure import Figure

import ldt_ppl as ldt
from ldt_ppl import models
from ldt_ppl.diagnostics import adjusted_rand_index, rand_index
from ldt_ppl.search import explore
from ldt_ppl.video.footage import check_footage

EQUAL_STATE_DIM = 4  # the ALDT's default; its cost grows with the cube of this
SHEET_BLOCKS = 3  # cases side by side


def start(video: np.ndarray, n_layers: int, seed: int) -> np.ndarray:
    return explore(check_footage(video), n_layers).labels


def fitted(video: np.ndarray, n_layers: int, seed: int, **options: Any) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        fit = ldt.fit(video, n_layers, random_seed=seed, progressbar=False, **options)
    return fit.labels.values


def stabilized(video: np.ndarray, n_layers: int, seed: int) -> np.ndarray:
    return fitted(ldt.stabilize(video), n_layers, seed)


METHODS: dict[str, Callable[[np.ndarray, int, int], np.ndarray]] = {
    "spectra": log_spectra,
    "flow": optical_flow,
    "start": start,
    "stabilized": stabilized,
    **{model: partial(fitted, model=model) for model in models.NAMES},
    **{
        f"{model}-n{EQUAL_STATE_DIM}": partial(fitted, model=model, state_dim=EQUAL_STATE_DIM)
        for model in models.NAMES
        if models.named(model).state_dim not in (EQUAL_STATE_DIM, None)
    },
}


def table(scores: pd.DataFrame) -> str:
    """Markdown: means over all cases, then each measure by condition and by K."""
    parts = []
    for measure, digits in (("Rand index", 3), ("Adjusted Rand index", 3), ("CPU seconds", 2)):
        columns = [scores.groupby("method", sort=False)[measure].mean().rename("all")]
        columns += [scores.pivot_table(measure, "method", by) for by in ("condition", "K")]
        means = pd.concat(columns, axis=1)
        lines = [[measure, *means.columns], ["---"] * (1 + means.shape[1])]
        lines += [[name, *(f"{x:.{digits}f}" for x in row)] for name, row in means.iterrows()]
        parts.append("\n".join(f"| {' | '.join(line)} |" for line in lines))
    return "\n\n".join(parts)


def draw_sheet(cases: list[dict[str, np.ndarray]], path: Path) -> None:
    """For each case, its first frame and then each label image."""
    rows, width = -(-len(cases) // SHEET_BLOCKS), len(cases[0])
    figure = Figure(figsize=(1.3 * width * SHEET_BLOCKS, 1.45 * rows), layout="tight")
    for i, panels in enumerate(cases):
        for j, (title, image) in enumerate(panels.items()):
            axes = figure.add_subplot(rows, width * SHEET_BLOCKS, i * width + j + 1)
            axes.imshow(image, cmap="viridis" if j else "gray", interpolation="nearest")
            axes.set_title(title, fontsize=7)
            axes.set_axis_off()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sheet", type=Path, help="default: DIR/contact-sheet.png")
    args = parser.parse_args()
    if not (paths := sorted(args.folder.glob("*.npz"))):
        parser.error(f"{args.folder} holds no .npz files")

    rows, cases = [], []
    for path in paths:
        with np.load(path) as data:
            if not {"video", "labels"} <= set(data):
                parser.error(f"{path} does not hold both `video` and `labels`")
            video, truth = data["video"], data["labels"]
        n_layers = len(np.unique(truth[truth >= 0]))
        panels = {path.stem: video[0].reshape(*truth.shape, -1).mean(axis=2), "truth": truth}
        for name in args.methods:
            if not cases:  # compile before timing
                METHODS[name](video, n_layers, args.seed)
            began = time.process_time()
            labels = METHODS[name](video, n_layers, args.seed)
            seconds, rand = time.process_time() - began, rand_index(labels, truth)
            rows.append(
                {
                    "method": name,
                    "condition": path.stem.split("-")[0],
                    "K": f"K={n_layers}",
                    "Rand index": rand,
                    "Adjusted Rand index": adjusted_rand_index(labels, truth),
                    "CPU seconds": seconds,
                }
            )
            panels[f"{name} {rand:.2f}"] = labels
        cases.append(panels)
    print(table(pd.DataFrame(rows)))
    draw_sheet(cases, args.sheet or args.folder / "contact-sheet.png")


if __name__ == "__main__":
    main()
