"""Missing values under local terms. They are regressors too, so they don't drop out: given all
else they are a Gaussian Markov field, which is swept one value at a time.

The sweep works on the mixed channels, u = M d. Where a pixel's later channels are missing as well,
one component of u moves alone, so correlated channels don't hold each other back. Elsewhere one
channel of d does. Either way the directions form a unit triangular basis, with Jacobian 1.
"""

from typing import NamedTuple, Self

import numpy as np

from ldt_ppl.runtime.compiling import kernel
from ldt_ppl.video.grid import STENCIL
from ldt_ppl.video.series import Series


class Holes(NamedTuple):
    """The missing values of the series that are seen at all, in (row, col, channel, time) order."""

    series: np.ndarray  # (G,)
    time: np.ndarray  # (G,)
    alone: np.ndarray  # (G,) bool: the pixel's later channels are missing too

    @classmethod
    def of(cls, series: Series) -> Self:
        if series.complete.sum() == (series.count > 0).sum() and series.present.all():
            return cls(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, bool))
        missing = ~series.seen & (series.count > 0)[:, None]
        backwards = missing.reshape(series.n_pixels, series.channels, -1)[:, ::-1]
        alone = np.logical_and.accumulate(backwards, axis=1)[:, ::-1].reshape(missing.shape)
        rows, time = map(np.ascontiguousarray, np.nonzero(missing))
        return cls(rows, time, alone[missing])

    def bridged(self, series: Series) -> np.ndarray:
        """A first guess at each: the straight line between the frames around it."""
        values, frames = np.empty(len(self.time)), np.arange(series.n_frames)
        rows, firsts = np.unique(self.series, return_index=True)
        for m, first, last in zip(rows, firsts, [*firsts[1:], len(values)], strict=False):
            seen = series.seen[m]
            values[first:last] = np.interp(
                self.time[first:last], frames[seen], series.values[m, seen]
            )
        return values


@kernel(fastmath=True)
def sweep(
    holes: Holes,
    u: np.ndarray,
    errors: np.ndarray,
    weights: np.ndarray,
    frame_weights: np.ndarray,
    layers: np.ndarray,
    terms: np.ndarray,
    mix: np.ndarray,
    edges: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """Update `u`, and with it `errors`, in place; return the variance of each hole's move.

    The log density is -½ Σ weights · errors², with (J, pixel, channel, time) errors under the
    terms of (J, pixel) `layers`, and (J, pixel, channel) weights times (layer, time) ones. Standard
    normal `noise` makes this a Gibbs sweep, and zeros make it a mean-field one.
    """
    rows, cols, channels, _ = u.shape
    variances = np.empty(len(noise))
    for g in range(len(noise)):
        pixel, own = holes.series[g] // channels, holes.series[g] % channels
        row, col, t = pixel // cols, pixel % cols, holes.time[g]
        end, last = edges[np.searchsorted(edges, t + 1)], own + 1 if holes.alone[g] else channels
        pull = precision = move = 0.0
        for applying in range(2):  # first find the move, then apply it
            for k in range(-1, len(STENCIL)):  # the values that read this one; first, itself
                later, r, c = t, row, col
                if k >= 0:
                    later, r, c = t + STENCIL[k, 0], row - STENCIL[k, 1], col - STENCIL[k, 2]
                if not (0 <= r < rows and 0 <= c < cols and later < end):
                    continue
                i = r * cols + c
                for slot in range(len(layers)):
                    for d in range(own, last):
                        weight = weights[slot, i, d]
                        if weight > 0.0:
                            weight *= frame_weights[layers[slot, i], later]
                            slope = mix[d, own] * (1.0 if k < 0 else -terms[layers[slot, i], d, k])
                            if applying:
                                errors[slot, i, d, later] += slope * move
                            else:
                                pull -= weight * slope * errors[slot, i, d, later]
                                precision += weight * slope * slope
            variances[g] = 1.0 / precision
            move = pull / precision + noise[g] / np.sqrt(precision)
        for d in range(own, last):
            u[row, col, d, t] += mix[d, own] * move
    return variances


def spread(holes: Holes, variances: np.ndarray, mix: np.ndarray, shape: tuple) -> np.ndarray:
    """The variance of each value of u, when the holes' moves are independent."""
    result = np.zeros(np.prod(shape))
    pixels, own = np.divmod(holes.series, len(mix))
    for d in range(len(mix)):
        share = np.where(holes.alone, own == d, mix[d, own] ** 2)
        places = (pixels * len(mix) + d) * shape[-1] + holes.time
        result += np.bincount(places, share * variances, len(result))
    return result.reshape(shape)
