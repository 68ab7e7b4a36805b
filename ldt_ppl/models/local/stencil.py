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
def _subtract(flat: np.ndarray, at: np.ndarray, terms: np.ndarray, out: np.ndarray) -> None:
    """out[i] -= Σₖ terms[k] · flat[at[k] + i], for a multiple of `AT_ONCE` offsets."""
    for k in range(0, len(terms), AT_ONCE):
        ta, tb, tc, td = terms[k], terms[k + 1], terms[k + 2], terms[k + 3]
        te, tf, tg, th = terms[k + 4], terms[k + 5], terms[k + 6], terms[k + 7]
        a, b, c, d = flat[at[k] :], flat[at[k + 1] :], flat[at[k + 2] :], flat[at[k + 3] :]
        e, f, g, h = flat[at[k + 4] :], flat[at[k + 5] :], flat[at[k + 6] :], flat[at[k + 7] :]
        for i in range(len(out)):
            first = ta * a[i] + tb * b[i] + tc * c[i] + td * d[i]
            out[i] -= first + te * e[i] + tf * f[i] + tg * g[i] + th * h[i]


@kernel(fastmath=True)
def _filter(
    padded: np.ndarray,
    steps: np.ndarray,
    edges: np.ndarray,
    terms: np.ndarray,
    gains: np.ndarray,
    layers: np.ndarray,
    d: int,
    out: np.ndarray,
) -> None:
    """Filter channel `d` of some rows, a run of pixels of one layer at a time.

    `padded` also has the rows around them, zeros around the frame, and `OPENING` frames of zeros
    before each clip. `steps` lead from a value to its regressors, and `gains` are (layer, channel,
    time).
    """
    cols, width, flat = layers.shape[1], padded.shape[2], padded.ravel()
    margin, most = (padded.shape[1] - cols) // 2, max(RUN // width, 1)
    room, at = np.empty(most * width, flat.dtype), np.empty_like(steps)
    for row in range(len(layers)):
        col = 0
        while col < cols:
            j, count = layers[row, col], 1
            while count < most and col + count < cols and layers[row, col + count] == j:
                count += 1
            if j >= 0:
                own = ((row + margin) * padded.shape[1] + col + margin) * width
                for i in range(count * width):
                    room[i] = flat[np.uintp(own + i)]
                for k in range(len(steps)):
                    at[k] = own + steps[k] + OPENING
                _subtract(flat, at, terms[j, d], room[OPENING : count * width])
                for i in range(count):
                    for clip in range(len(edges) - 1):
                        errors = room[i * width + edges[clip] + OPENING * (clip + 1) :]
                        target = out[row, col + i, d, edges[clip] : edges[clip + 1]]
                        gain = gains[j, d, edges[clip] :]
                        for t in range(len(target)):
                            target[t] = gain[t] * errors[t]
            col += count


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
    gains = np.ascontiguousarray(
        (gains * np.ones((*terms.shape[:2], OPENING + 1)))[..., ages(edges)]
    )
    images, margin = (
        np.array(layers, np.intp, order="C").reshape(out.shape[:3]),
        reach_of(terms.shape[2]),
    )
    dtype, more = precision(u), -terms.shape[2] % AT_ONCE
    shape = cols + 2 * margin, frames + OPENING * (len(edges) - 1)
    steps = np.pad(STENCIL[: terms.shape[2]] @ [-1, np.prod(shape), shape[1]], (0, more))
    terms = np.pad(terms, ((0, 0), (0, 0), (0, more))).astype(dtype)

    def block(band: slice) -> None:
        if images[:, band].max() < 0:
            return
        near = slice(max(band.start - margin, 0), min(band.stop + margin, rows))
        padded = np.zeros((band.stop - band.start + 2 * margin, *shape), dtype)
        frame = padded[near.start - band.start + margin :][: near.stop - near.start, margin:-margin]
        for d in range(channels):
            for clip, (start, end) in enumerate(pairwise(edges), 1):
                frame[..., start + OPENING * clip : end + OPENING * clip] = u[near, :, d, start:end]
            for image, errors in zip(images, out, strict=True):
                _filter(padded, steps, edges, terms, gains, image[band], d, errors[band])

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
