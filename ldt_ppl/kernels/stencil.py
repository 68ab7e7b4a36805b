"""The local terms: each value regressed on the `STENCIL` of values before it.

Videos here are (row, col, channel, time), and each channel is regressed on itself. Outside the
frame, and before a clip's first frame, values are 0. `edges` are the frames at which the clips
begin, and then the number of frames. `terms` are (layer, channel, offset).
"""

import numpy as np

from ldt_ppl.runtime.compiling import kernel
from ldt_ppl.runtime.threads import for_blocks, map_blocks
from ldt_ppl.video.grid import OPENING, STENCIL

COLUMNS = 2048  # values whose regressors are gathered at once: they stay in the cache


@kernel(fastmath=True)
def _filter(
    u: np.ndarray,
    terms: np.ndarray,
    edges: np.ndarray,
    layers: np.ndarray,
    first: int,
    out: np.ndarray,
) -> None:
    rows, cols, channels, _ = u.shape
    for i in range(layers.shape[1]):
        row, col = divmod(first + i, cols)
        for slot in range(len(layers)):
            j = layers[slot, i]
            for d in range(channels * (j >= 0)):
                error, own = out[slot, first + i, d], u[row, col, d]
                for t in range(len(own)):
                    error[t] = own[t]
                for k in range(len(STENCIL)):
                    lag, r, c = STENCIL[k, 0], row + STENCIL[k, 1], col + STENCIL[k, 2]
                    if 0 <= r < rows and 0 <= c < cols:
                        term, source = terms[j, d, k], u[r, c, d]
                        for clip in range(len(edges) - 1):
                            # Unsigned indices need no check for wrapping around, and vectorise.
                            to, since = np.uintp(edges[clip] + lag), np.uintp(edges[clip])
                            for t in range(np.uintp(max(edges[clip + 1] - edges[clip] - lag, 0))):
                                error[to + t] -= term * source[since + t]


def filtered(u: np.ndarray, terms: np.ndarray, edges: np.ndarray, layers: np.ndarray) -> np.ndarray:
    """(J, pixel, channel, time): what the terms leave unexplained, for each of (J, pixel) int8
    `layers`. A pixel in layer -1 gets zeros."""
    out = np.zeros((*layers.shape, *u.shape[2:]))
    terms = np.array(terms, float, order="C")

    def block(pixels: slice) -> None:
        _filter(u, terms, edges, layers[:, pixels].copy(), pixels.start, out)

    for_blocks(block, layers.shape[1])
    return out


def every_layer(n_layers: int, n_pixels: int) -> np.ndarray:
    """The `layers` that put every pixel in each layer in turn."""
    return np.broadcast_to(np.arange(n_layers, dtype=np.int8)[:, None], (n_layers, n_pixels))


@kernel(fastmath=True)
def _gather(
    u: np.ndarray, edges: np.ndarray, pixels: np.ndarray, d: int, gains: np.ndarray, out: np.ndarray
) -> None:
    rows, cols = u.shape[:2]
    for i in range(len(pixels)):
        row, col = divmod(pixels[i], cols)
        for k in range(-1, len(STENCIL)):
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
    u: np.ndarray, edges: np.ndarray, pixels: np.ndarray, channel: int, gains: np.ndarray
) -> np.ndarray:
    """(1 + offset, pixel, time): the values of some flat `pixels`, then each regressor, all times
    each pixel's gain."""
    out = np.empty((1 + len(STENCIL), len(pixels), u.shape[-1]))
    _gather(u, edges, pixels, channel, gains, out)
    return out


def gram(
    u: np.ndarray,
    edges: np.ndarray,
    channel: int,
    weights: np.ndarray,
    frame_gains: np.ndarray,
    away: np.ndarray,
) -> np.ndarray:
    """Σ w V (I - away awayᵀ) Vᵀ over the pixels, with V one channel's (value, regressors) by time,
    times `frame_gains`. `weights` are (pixel,) and `away` is (time, n); n may be 0."""
    members, scaled = np.flatnonzero(weights), np.flatnonzero(frame_gains != 1)

    def block(part: slice) -> np.ndarray:
        v = regressors(u, edges, members[part], channel, np.sqrt(weights[members[part]]))
        for t in scaled:
            v[..., t] *= frame_gains[t]
        flat, along = v.reshape(len(v), -1), (v.reshape(-1, len(away)) @ away).reshape(len(v), -1)
        return flat @ flat.T - along @ along.T

    blocks = map_blocks(block, len(members), max(COLUMNS // u.shape[-1], 1))
    return sum(blocks, np.zeros((len(STENCIL) + 1,) * 2))


def shifted_sums(u: np.ndarray, edges: np.ndarray, channel: int, weights: np.ndarray) -> np.ndarray:
    """(1 + offset, time): Σ w V over the pixels."""
    members = np.flatnonzero(weights)

    def block(part: slice) -> np.ndarray:
        return regressors(u, edges, members[part], channel, weights[members[part]]).sum(axis=1)

    blocks = map_blocks(block, len(members), max(COLUMNS // u.shape[-1], 1))
    return sum(blocks, np.zeros((len(STENCIL) + 1, u.shape[-1])))


def ages(edges: np.ndarray) -> np.ndarray:
    """(time,): how many earlier frames the stencil finds: 0, 1 or all that it needs, `OPENING`."""
    return np.minimum(np.arange(edges[-1]) - np.repeat(edges[:-1], np.diff(edges)), OPENING)


@kernel()
def recur(
    noise: np.ndarray,
    terms: np.ndarray,
    edges: np.ndarray,
    layers: np.ndarray,
    mix: np.ndarray,
    alive: np.ndarray,
) -> np.ndarray:
    """The video d whose mixed channels, u = `mix` d, leave this `noise` unexplained. `layers` is
    (row, col), and a series that is not `alive`, (row, col, channel), stays at 0."""
    rows, cols, channels, frames = noise.shape
    u, video, start = np.zeros(noise.shape), np.zeros(noise.shape), 0
    for t in range(frames):
        start = t if (edges == t).any() else start
        for row, col, d in np.ndindex(rows, cols, channels):
            mixed = 0.0
            for earlier in range(d):
                mixed += mix[d, earlier] * video[row, col, earlier, t]
            value = noise[row, col, d, t]
            for k in range(len(STENCIL)):
                lag, r, c = STENCIL[k, 0], row + STENCIL[k, 1], col + STENCIL[k, 2]
                if 0 <= r < rows and 0 <= c < cols and t - lag >= start:
                    value += terms[layers[row, col], d, k] * u[r, c, d, t - lag]
            u[row, col, d, t] = value if alive[row, col, d] else mixed
            video[row, col, d, t] = u[row, col, d, t] - mixed
    return video
