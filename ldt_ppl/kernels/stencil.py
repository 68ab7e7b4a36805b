"""The local terms: each value regressed on the `STENCIL` of values before it.

Videos here are (row, col, channel, time), and each channel is regressed on itself. Outside the
frame, and before a clip's first frame, values are 0. `edges` are the frames at which the clips
begin, and then the number of frames. `terms` are (layer, channel, offset).
"""

import numpy as np

from ldt_ppl.kernels.lanes import LANES, load, read, widened, write, zero
from ldt_ppl.runtime.compiling import kernel
from ldt_ppl.runtime.threads import for_blocks, map_blocks
from ldt_ppl.video.grid import OPENING, STENCIL

COLUMNS = 500  # values whose regressors are gathered at once: they stay in the cache
BLOCK = 30_000  # values in one thread's turn
LAG_STARTS = np.searchsorted(STENCIL[:, 0], np.arange(OPENING + 2))  # offsets are in order of lag


@kernel()
def _by_lag(u: np.ndarray, places: np.ndarray, terms: np.ndarray, sums: np.ndarray) -> None:
    """(lag, time): Σ term · u over the offsets of each lag, not yet shifted. Two runs of lanes go
    at once, to hide the latency of an addition, and the last run overlaps the one before."""
    frames = sums.shape[1]
    for t in range(0, frames, 2 * LANES):
        t0, t1 = min(t, frames - LANES), min(t + LANES, frames - LANES)
        for lag in range(OPENING + 1):
            first = second = zero()
            for k in range(LAG_STARTS[lag], LAG_STARTS[lag + 1]):
                term, place = load(terms, (k,)), places[np.uintp(k)]
                first += term * read(u, place + t0, LANES)
                second += term * read(u, place + t1, LANES)
            write(sums, lag * frames + t0, LANES, first)
            write(sums, lag * frames + t1, LANES, second)


@kernel()
def _filter(
    u: np.ndarray,
    terms: np.ndarray,
    edges: np.ndarray,
    layers: np.ndarray,
    first: int,
    out: np.ndarray,
) -> None:
    """`u` has at least `LANES` frames."""
    rows, cols, channels, frames = u.shape
    places, inside = np.empty(len(STENCIL), np.intp), np.empty(len(STENCIL))
    own, sums = np.empty(len(STENCIL)), np.empty((OPENING + 1, frames))
    for i in range(layers.shape[1]):
        row, col = divmod(first + i, cols)
        for d in range(channels):
            for k in range(len(STENCIL)):
                r, c = row + STENCIL[k, 1], col + STENCIL[k, 2]
                there = (r >= 0) & (r < rows) & (c >= 0) & (c < cols)
                inside[k], places[k] = there, ((r * cols + c) * channels + d) * frames * there
            for slot in range(len(layers)):
                j = layers[slot, i]
                if j < 0:
                    continue
                for k in range(len(STENCIL)):
                    own[k] = inside[k] * terms[j, d, k]
                _by_lag(u, places, own, sums)
                error, value = out[slot, first + i, d], u[row, col, d]
                for clip in range(len(edges) - 1):
                    start, stop = edges[clip], edges[clip + 1]
                    for t in range(start, min(start + OPENING, stop)):
                        error[t] = value[t] - sums[0, t] - (sums[1, start] if t > start else 0.0)
                    for t in range(start + OPENING, stop, LANES):
                        count = stop - t
                        total = read(value, t, count) - read(sums, t, count)
                        total -= read(sums, frames + t - 1, count)
                        write(error, t, count, total - read(sums, 2 * frames + t - 2, count))


def filtered(u: np.ndarray, terms: np.ndarray, edges: np.ndarray, layers: np.ndarray) -> np.ndarray:
    """(J, pixel, channel, time): what the terms leave unexplained, for each of (J, pixel) int8
    `layers`. A pixel in layer -1 gets zeros."""
    out = np.zeros((*layers.shape, *u.shape[2:]))
    terms = np.array(terms, float, order="C")
    u = widened(u) if u.shape[-1] < LANES else np.require(u, float, ["C", "W"])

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


@kernel(fastmath=True)
def _add_outer(v: np.ndarray, sign: float, out: np.ndarray) -> None:
    """Add sign·v vᵀ to the lower triangle of `out`, which has two rows and columns to spare. Nine
    sums at a time stay in registers; on so thin a product BLAS takes twice as long."""
    last = len(v) - 1
    for a in range(0, len(v), 3):
        for b in range(0, a + 1, 3):
            a1, a2, b1, b2 = min(a + 1, last), min(a + 2, last), min(b + 1, last), min(b + 2, last)
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
            for t in range(v.shape[1]):
                x0, x1, x2, y0, y1, y2 = v[a, t], v[a1, t], v[a2, t], v[b, t], v[b1, t], v[b2, t]
                s00, s01, s02 = s00 + x0 * y0, s01 + x0 * y1, s02 + x0 * y2
                s10, s11, s12 = s10 + x1 * y0, s11 + x1 * y1, s12 + x1 * y2
                s20, s21, s22 = s20 + x2 * y0, s21 + x2 * y1, s22 + x2 * y2
            for at, total in enumerate((s00, s01, s02, s10, s11, s12, s20, s21, s22)):
                out[a + at // 3, b + at % 3] += sign * total


@kernel(fastmath=True)
def _gram(
    u: np.ndarray,
    edges: np.ndarray,
    pixels: np.ndarray,
    d: int,
    gains: np.ndarray,
    frame_gains: np.ndarray,
    away: np.ndarray,
) -> np.ndarray:
    size, frames = len(STENCIL) + 1, u.shape[3]
    out, step = np.zeros((size + 2, size + 2)), max(COLUMNS // frames, 1)
    room = np.empty(size * step * frames)
    for start in range(0, len(pixels), step):
        count = min(step, len(pixels) - start)
        v = room[: size * count * frames].reshape(size * count, frames)
        _gather(
            u,
            edges,
            pixels[start : start + count],
            d,
            gains[start:],
            v.reshape(size, count, frames),
        )
        for t in range(frames):
            for row in range(len(v) if frame_gains[t] != 1.0 else 0):
                v[row, t] *= frame_gains[t]
        _add_outer(v.reshape(size, -1), 1.0, out)
        if away.size:
            _add_outer(np.dot(v, away).reshape(size, -1), -1.0, out)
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
    members, size = np.flatnonzero(weights), len(STENCIL) + 1
    gains, given = np.sqrt(weights[members]), (frame_gains.copy(), np.array(away, order="C"))

    def block(part: slice) -> np.ndarray:
        return _gram(u, edges, members[part], channel, gains[part], *given)[:size, :size]

    blocks = map_blocks(block, len(members), BLOCK // u.shape[-1] + 1)
    lower = np.tril(sum(blocks, np.zeros((size, size))))
    return lower + np.tril(lower, -1).T


def shifted_sums(u: np.ndarray, edges: np.ndarray, channel: int, weights: np.ndarray) -> np.ndarray:
    """(1 + offset, time): Σ w V over the pixels."""
    members = np.flatnonzero(weights)

    def block(part: slice) -> np.ndarray:
        return regressors(u, edges, members[part], channel, weights[members[part]]).sum(axis=1)

    blocks = map_blocks(block, len(members), 4 * COLUMNS // u.shape[-1] + 1)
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
