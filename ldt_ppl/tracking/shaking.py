"""A shaky clip is tracked in steadied frames, and its labels are then moved back to its own."""

import numpy as np
from scipy import ndimage

from ldt_ppl.camera.shake import whole_shift
from ldt_ppl.camera.statistics import average, with_channels
from ldt_ppl.video.footage import Footage


def shifts_between(steady: Footage, shaky: Footage) -> np.ndarray:
    """(time, 2): the whole pixels, down and right, from each steady frame to the shaky one."""
    noise, reach = np.ones(steady.inside.shape), max(steady.inside.shape) // 6
    greys = (average(with_channels(x.video), 3) for x in (shaky, steady))
    return np.array([whole_shift(a, b, noise, reach) for a, b in zip(*greys, strict=True)])


def moved(images: np.ndarray, shifts: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Move (..., time, row, col) images by `shifts`. What is not `inside` the mask stays."""
    pixels, out = np.arange(inside.size).reshape(inside.shape), images.copy()
    for t, shift in enumerate(shifts):
        source = ndimage.shift(pixels, shift, order=0, mode="nearest")
        source = np.where(inside & inside.flat[source], source, pixels)
        rows, cols = np.unravel_index(source, inside.shape)
        out[..., t, :, :] = images[..., t, rows, cols]
    return out
