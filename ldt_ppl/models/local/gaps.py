"""Missing values under local terms.

They are regressors too, so they don't drop out. Given all else they are a Gaussian Markov field,
which is swept one value at a time.

Where a pixel's later channels are missing as well, they move together, so that correlated channels
don't hold each other back. Elsewhere one channel moves. Either way the `directions` form a unit
triangular basis, with Jacobian 1.
"""

from typing import NamedTuple, Self

import numpy as np

from ldt_ppl.runtime.compiling import kernel
from ldt_ppl.video.grid import STENCIL
from ldt_ppl.video.series import Series

READERS = np.r_[[(0, 0, 0)], STENCIL * (1, -1, -1)]  # where a value is read; first, by itself


class Holes(NamedTuple):
    """The missing values of the series that are seen at all, in (row, col, channel, time) order."""

    series: np.ndarray  # (G,)
    time: np.ndarray  # (G,)
    alone: np.ndarray  # (G,) bool: the pixel's later channels are missing too

    @classmethod
    def of(cls, series: Series) -> Self:
        return cls(*series.holes)

    def bridged(self, series: Series) -> np.ndarray:
        """A first guess at each: the straight line between the frames around it."""
        opens = np.ones(len(self.time), bool)  # a run of consecutive holes
        opens[1:] = (np.diff(self.series) != 0) | (np.diff(self.time) != 1)
        run = np.cumsum(opens) - 1
        before, after = self.time[opens][run] - 1, self.time[np.roll(opens, -1)][run] + 1
        before = np.where(before < 0, after, before)
        after = np.where(after == series.n_frames, before, after)
        share = (self.time - before) / np.maximum(after - before, 1)
        start, end = series.values[self.series, before], series.values[self.series, after]
        return start + share * (end - start)


def directions(mix: np.ndarray) -> np.ndarray:
    """How a pixel's channels change when one of them moves, (2, channel, channel).

    The first matrix leaves the later channels still. In the second they follow, so that one channel
    moves alone under the layers' mean `mix`.
    """
    return np.stack([np.eye(mix.shape[1]), np.linalg.inv(mix.mean(axis=0)).T])


def slopes(mix: np.ndarray) -> np.ndarray:
    """(layer, 2, channel, channel): each layer's mixed channels along the `directions`."""
    return directions(mix) @ mix.mT[:, None]


@kernel(fastmath=True)
def sweep(
    holes: Holes,
    video: np.ndarray,
    errors: np.ndarray,
    weights: np.ndarray,
    frame_weights: np.ndarray,
    tau: np.ndarray,
    layers: np.ndarray,
    terms: np.ndarray,
    moves: tuple[np.ndarray, np.ndarray],
    edges: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """Add the holes' moves to `video` and the contiguous `errors`; return each move's variance.

    The log density is -½ Σ weights · errors², with (J, pixel, channel, time) errors under the
    terms of (J, pixel) `layers`. The weights are (J, pixel, channel), times (layer, time) ones and,
    unless it is empty, `tau` for each error. `moves` are the `directions` and their `slopes`.
    Standard normal `noise` makes this a Gibbs sweep, and zeros make it a mean-field one.
    """
    (rows, cols, channels, frames), (along, mixed) = video.shape, moves
    variances, flat = np.empty(len(noise)), errors.ravel()
    most = (len(STENCIL) + 1) * len(layers) * channels
    # The errors that read a pixel's holes: their series' starts, lags, layers, slopes and weights.
    readers, factors, count = np.empty((3, most), np.uintp), np.empty((2, most)), np.uintp(0)
    starts, lags, own_layers = readers[0], readers[1], readers[2]
    slopes, pulls = factors[0], factors[1]
    for g in range(len(noise)):
        pixel, own = holes.series[g] // channels, holes.series[g] % channels
        row, col, t, way = pixel // cols, pixel % cols, np.uintp(holes.time[g]), int(holes.alone[g])
        if not g or holes.series[g] != holes.series[g - 1] or way != holes.alone[g - 1]:
            count = np.uintp(0)
            for slot in range(len(layers)):
                for d in range(own, channels):
                    for k in range(terms.shape[2] + 1):
                        r, c = row + READERS[k, 1], col + READERS[k, 2]
                        if 0 <= r < rows and 0 <= c < cols and weights[slot, r * cols + c, d] > 0:
                            j = own_layers[count] = layers[slot, r * cols + c]
                            lags[count] = READERS[k, 0]
                            starts[count] = (((slot * rows + r) * cols + c) * channels + d) * frames
                            term = -terms[j, d, k - 1] if k else 1.0
                            slopes[count] = mixed[j, way, own, d] * term
                            pulls[count] = weights[slot, r * cols + c, d] * slopes[count]
                            count += np.uintp(1)
        clip, pull, precision = 1, 0.0, 0.0
        while edges[clip] <= holes.time[g]:
            clip += 1
        end = np.uintp(edges[clip])
        for i in range(count):
            later = t + lags[i]
            if later < end:
                weight = pulls[i] * frame_weights[own_layers[i], later]
                if len(tau):
                    weight *= tau[starts[i] + later]
                pull -= weight * flat[starts[i] + later]
                precision += weight * slopes[i]
        variances[g] = 1.0 / precision
        move = pull / precision + noise[g] / np.sqrt(precision)
        for i in range(count):
            if t + lags[i] < end:
                flat[starts[i] + t + lags[i]] += slopes[i] * move
        for d in range(own, channels):
            video[row, col, d, t] += along[way, own, d] * move
    return variances


def spread(holes: Holes, variances: np.ndarray, mixed: np.ndarray, shape: tuple) -> np.ndarray:
    """The variance of one layer's mixed channels, if the gaps move independently.

    `mixed` are those channels' `slopes`.
    """
    result = np.zeros(np.prod(shape))
    pixels, own = np.divmod(holes.series, shape[2])
    for d in range(shape[2]):
        share = mixed[holes.alone * 1, own, d] ** 2
        places = (pixels * shape[2] + d) * shape[-1] + holes.time
        result += np.bincount(places, share * variances, len(result))
    return result.reshape(shape)
