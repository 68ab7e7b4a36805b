"""From a video file to its fit. PyMC is imported only once the files have been read."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ldt_ppl.files.read import read_mask, read_video

if TYPE_CHECKING:
    from ldt_ppl.fitting.fitted import Fit

FRAMES = slice(0, 120)
MAX_SIDE = 256


@dataclass(frozen=True)
class Recipe:
    """How to read a video and fit it."""

    n_layers: int | str
    frames: slice | None = field(default_factory=lambda: FRAMES)
    max_side: int | None = MAX_SIDE
    color: bool = False
    mask: Path | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def read(self, path: str | os.PathLike[str]) -> tuple[xr.DataArray, np.ndarray | None]:
        video = read_video(path, frames=self.frames, max_side=self.max_side, color=self.color)
        if self.mask is None:
            return video, None
        return video, read_mask(self.mask, video.attrs["source_shape"], video.shape[1:3])

    def fit(self, video: xr.DataArray, mask: np.ndarray | None, **more: Any) -> "Fit":
        from ldt_ppl.fitting.call import fit

        return fit(video, self.n_layers, mask=mask, **(self.options | more))  # type: ignore[arg-type]
