"""The local terms: each value regressed on the `STENCIL` of values before it.

Videos here are (row, col, channel, time), and each channel is regressed on itself. Outside the
frame, and before a clip's first frame, values are 0. `edges` are the frames at which the clips
begin, and then the number of frames. `terms` are (layer, channel, offset), and may
weight only the first offsets.
"""

from itertools import pairwise

import numpy as np

from ldt_ppl.runtime.compiling import kernel
from ldt_ppl.runtime.threads import for_blocks, map_blocks
from ldt_ppl.video.grid import GOLDEN, OPENING, STENCIL
from ldt_ppl.video.series import LARGE

BLOCK = 4000  # values whose regressors are gathered at once
RUN = 1024  # values that are filtered at once, so that their sums stay in the cache
AT_ONCE = 8  # offsets in one pass over a run
SAMPLE = 60_000  # values from which EM estimates a layer's terms
FEWEST = 500  # pixels among them, however long the clip
BAND = 32  # rows in one thread's turn


def reach_of(n_terms: int) -> int:
    """How many pixels away the first `n_terms` offsets lie, at most."""
    return int(np.abs(STENCIL[:n_terms, 1:]).max())


@kernel(fastmath=True)
def _filter(
    flat: np.ndarray,
    runs: np.ndarray,
    steps: np.ndarray,
    terms: np.ndarray,
    frames: np.ndarray,
    gains: np.ndarray,
    room: np.ndarray,
    out: np.ndarray,
) -> None:
    """Filter runs of pixels of one layer: room[i] = flat[i] - Σₖ terms[k] · flat[i + steps[k]].

    `frames` are the places of a pixel's frames among its values in `flat`. Each of the `runs` has
    its start there, its first pixel in `out`, its length, its layer and its channel. All indices
    are unsigned, which spares a check for negative ones; a step back wraps around.
    """
    width = frames[-1] + np.uintp(1)
    for run in range(len(runs)):
        start, pixel, count = runs[run, 0], runs[run, 1], runs[run, 2]
        j, channel = runs[run, 3], runs[run, 4]
        for i in range(count * width):
            room[i] = flat[start + i]
        for k in range(0, len(steps), AT_ONCE):
            ta, tb, tc, td = terms[j, k], terms[j, k + 1], terms[j, k + 2], terms[j, k + 3]
            te, tf, tg, th = terms[j, k + 4], terms[j, k + 5], terms[j, k + 6], terms[j, k + 7]
            a, b, c, d = steps[k], steps[k + 1], steps[k + 2], steps[k + 3]
            e, f, g, h = steps[k + 4], steps[k + 5], steps[k + 6], steps[k + 7]
            for i in range(count * width):
                at = start + i
                near = ta * flat[at + a] + tb * flat[at + b] + tc * flat[at + c] + td * flat[at + d]
                far = te * flat[at + e] + tf * flat[at + f] + tg * flat[at + g] + th * flat[at + h]
                room[i] -= near + far
        for i in range(count):
            for t in range(len(frames)):
                out[pixel + i, channel, t] = gains[j, t] * room[i * width + frames[t]]


def _runs(layers: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, column and length of each run of up to `most` pixels of one layer."""
    begins = (np.diff(layers, prepend=-1) != 0) | (np.arange(layers.shape[1]) % most == 0)
    first = np.flatnonzero(begins)
    count, used = np.diff(first, append=layers.size), layers.flat[first] >= 0
    return *np.divmod(first[used], layers.shape[1]), count[used]


def precision(u: np.ndarray) -> type:
    """Float32 for a large video: it is twice as fast, and rounds far below the noise's floor."""
    return np.float32 if u.size >= LARGE and 1e-12 < np.abs(u[::4, ::4]).max() < 1e12 else float


def filtered(
    u: np.ndarray,
    terms: np.ndarray,
    edges: np.ndarray,
    layers: np.ndarray,
    gains: np.ndarray | float = 1.0,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """Compute the errors u[i, t] - Σₖ θ[j, k] u[(i, t) - k], as (J, pixel, channel, time).

    They are for each of (J, pixel) `layers`, times (layer, channel, age) `gains`. A pixel in layer
    -1 gets zeros, or keeps what `out` holds.
    """
    rows, cols, channels, frames = u.shape
    out = np.zeros((len(layers), *u.shape)) if out is None else out.reshape(-1, *u.shape)
    terms = np.array(terms, float, order="C").reshape(-1, channels, terms.shape[-1])
    gains = gains * np.ones((*terms.shape[:2], OPENING + 1))
    gains = gains[..., ages(edges)].swapaxes(0, 1).copy()
    images, margin = np.reshape(layers, out.shape[:3]), reach_of(terms.shape[2])
    dtype, more = precision(u), -terms.shape[2] % AT_ONCE
    # Each band of rows gets zeros around the frame, and `OPENING` frames of them before each clip.
    wide, width = cols + 2 * margin, frames + OPENING * (len(edges) - 1)
    times = np.arange(frames) + OPENING * np.searchsorted(edges, np.arange(frames), "right")
    steps = np.pad(STENCIL[: terms.shape[2]] @ [-1, wide * width, width], (0, more))
    steps, times = steps.astype(np.uintp), times.astype(np.uintp)
    terms = np.pad(terms.swapaxes(0, 1), ((0, 0), (0, 0), (0, more))).astype(dtype, order="C")

    def block(band: slice) -> None:
        if images[:, band].max() < 0:
            return
        near = slice(max(band.start - margin, 0), min(band.stop + margin, rows))
        padded = np.zeros((band.stop - band.start + 2 * margin + 1, wide, width), dtype)
        top, room = near.start - band.start + margin + 1, np.empty(max(RUN, width), dtype)
        frame = padded[top : top + near.stop - near.start, margin:-margin]
        for d in range(channels):
            for start, end in pairwise(edges):
                frame[..., times[start] : times[end - 1] + 1] = u[near, :, d, start:end]
            for image, errors in zip(images[:, band], out[:, band], strict=True):
                row, col, count = _runs(image, max(RUN // width, 1))
                start = ((row + margin + 1) * wide + col + margin) * width
                runs = np.c_[start, row * cols + col, count, image[row, col], np.full(len(row), d)]
                given = padded.ravel(), runs.astype(np.uintp), steps, terms[d], times, gains[d]
                _filter(*given, room, errors.reshape(-1, channels, frames))

    for_blocks(block, rows, BAND)
    return out.reshape(*layers.shape, channels, frames)


@kernel(fastmath=True)
def _gather(
    u: np.ndarray, edges: np.ndarray, pixels: np.ndarray, d: int, gains: np.ndarray, out: np.ndarray
) -> None:
    rows, cols = u.shape[:2]
    for i in range(len(pixels)):
        row, col = divmod(pixels[i], cols)
        for k in range(-1, len(out) - 1):
            lag, r, c = (0, row, col)
            if k >= 0:
                lag, r, c = STENCIL[k, 0], row + STENCIL[k, 1], col + STENCIL[k, 2]
            gain = gains[i] if 0 <= r < rows and 0 <= c < cols else 0.0
            target, source = out[k + 1, i], u[min(max(r, 0), rows - 1), min(max(c, 0), cols - 1), d]
            for clip in range(len(edges) - 1):
                start, length = edges[clip], edges[clip + 1] - edges[clip]
                for t in range(min(lag, length)):
                    target[start + t] = 0.0
                to, since = np.uintp(start + lag), np.uintp(start)
                for t in range(np.uintp(max(length - lag, 0))):
                    target[to + t] = gain * source[since + t]


def regressors(
    u: np.ndarray,
    edges: np.ndarray,
    pixels: np.ndarray,
    channel: int,
    gains: np.ndarray,
    n_terms: int,
) -> np.ndarray:
    """Gather the values of some flat `pixels` and then each regressor, (1 + offset, pixel, time).

    All are times each pixel's gain.
    """
    out = np.empty((1 + n_terms, len(pixels), u.shape[-1]))
    _gather(u, edges, pixels, channel, gains, out)
    return out


def thinned(probs: np.ndarray, frames: int) -> np.ndarray:
    """Choose evenly scattered pixels of a layer, which hold about `SAMPLE` values.

    `probs` are the pixels' probabilities of being in it. Whether a pixel is chosen depends on its
    place, so EM's sample is steady.
    """
    chosen = probs > 0
    pixels = np.flatnonzero(chosen)
    chosen[pixels] = pixels * GOLDEN % 1 * probs[pixels].sum() < max(SAMPLE / frames, FEWEST)
    return chosen


def gram(
    u: np.ndarray,
    edges: np.ndarray,
    channel: int,
    weights: np.ndarray,
    frame_gains: np.ndarray,
    away: np.ndarray,
    n_terms: int,
    tau: np.ndarray | None = None,
) -> np.ndarray:
    """Compute Σ w V (I - away awayᵀ) Vᵀ over the pixels.

    V is one channel's (value, regressors) by time, times `frame_gains`. `weights` are (pixel,) and
    `away` is (time, n); n may be 0.

    With (pixel, time) weights `tau` of the values, V and `away` are times √τ, and each pixel's
    `away` is whitened again.
    """
    members, size = np.flatnonzero(weights), n_terms + 1

    def block(part: slice) -> np.ndarray:
        pixels = members[part]
        v = regressors(u, edges, pixels, channel, np.sqrt(weights[pixels]), n_terms)
        if tau is None:
            v *= frame_gains
            along = v.reshape(-1, len(away)) @ away
        else:
            roots = np.sqrt(tau[pixels])
            v *= frame_gains * roots
            grams = np.eye(away.shape[1]) + (away.T * (tau[pixels, None] - 1)) @ away
            own = (away * roots[..., None]) @ np.linalg.inv(np.linalg.cholesky(grams)).mT
            along = (v.transpose(1, 0, 2) @ own).transpose(1, 0, 2)
        along, v = along.reshape(size, -1), v.reshape(size, -1)
        return v @ v.T - along @ along.T

    return sum(map_blocks(block, len(members), BLOCK // u.shape[-1] + 1), np.zeros((size, size)))


def shifted_sums(
    u: np.ndarray, edges: np.ndarray, channel: int, weights: np.ndarray, n_terms: int
) -> np.ndarray:
    """(1 + offset, time): Σ w V over the pixels."""
    members = np.flatnonzero(weights)

    def block(part: slice) -> np.ndarray:
        pixels = members[part]
        return regressors(u, edges, pixels, channel, weights[pixels], n_terms).sum(axis=1)

    blocks = map_blocks(block, len(members), BLOCK // u.shape[-1] + 1)
    return sum(blocks, np.zeros((n_terms + 1, u.shape[-1])))


def ages(edges: np.ndarray) -> np.ndarray:
    """(time,): how many earlier frames the stencil finds: 0, 1 or all that it needs, `OPENING`."""
    return np.minimum(np.arange(edges[-1]) - np.repeat(edges[:-1], np.diff(edges)), OPENING)
