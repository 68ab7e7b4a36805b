"""`stabilize`."""

from typing import Any

import numpy as np
import xarray as xr

from ldt_ppl.camera.measures import with_channels
from ldt_ppl.camera.registration import find_shifts, moved_back
from ldt_ppl.errors import InputError
from ldt_ppl.runtime.memory import require_memory
from ldt_ppl.video.footage import _in_video_order, check_values, video_array

SMALLEST = 16  # pixels along each side


def stabilize(video: Any) -> Any:
    """Remove camera shake: shift each frame so that the still parts of the scene stay in place."""
    array = video_array(video)
    dtype = np.result_type(array, np.float32)
    require_memory(array.size * dtype.itemsize, "Stabilizing", "Use fewer or smaller frames.")
    result = np.array(array, dtype=dtype, order="C")
    frames = with_channels(result)
    for frame, shift in zip(frames, find_shifts(frames), strict=True):
        frame[:] = moved_back(frame, shift)
    return result
