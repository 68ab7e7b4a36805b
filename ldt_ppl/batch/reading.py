"""From files to the frames and the mask that a job works on."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import ldt_ppl
from ldt_ppl.checks import real_array
from ldt_ppl.errors import MissingFileError
from ldt_ppl.files.pixels import shrink
from ldt_ppl.files.read import read_mask, read_video
from ldt_ppl.video.footage import inside_of

FRAMES = slice(0, 120)
MAX_SIDE = 256


@dataclass(frozen=True, eq=False)
class Reading:
    """The options of `read_video`, bounded by default, and what is done to the frames next.

    `mask` is an image file or an array, of the source's size or of the shrunk video's.
    """

    frames: slice | None = field(default_factory=lambda: FRAMES)
    max_side: int | None = MAX_SIDE
    color: bool = False
    fps: float | None = None
    drop_repeats: bool = False
    select: Mapping[str, int] | None = None
    stabilize: bool = False
    mask: Any = None

    def __post_init__(self) -> None:
        mask = self.mask
        if isinstance(mask, str | os.PathLike):
            if mask and not os.path.isfile(mask):
                raise MissingFileError(f"There is no mask at {mask}. Check the path.")
            mask = Path(mask).absolute() if mask else None
        elif mask is not None:
            mask = real_array(mask, "mask", ("row", "col"))
            mask = ~inside_of(mask, mask.shape[:2])
        object.__setattr__(self, "mask", mask)
        object.__setattr__(self, "select", dict(self.select) if self.select else None)

    def at_full_size(self, parts: Sequence[Path], video: xr.DataArray) -> Iterator[np.ndarray]:
        """The source's own frames for a `video` that `read` returned."""
        from ldt_ppl.export.full_size import source_frames

        return source_frames(parts if len(parts) > 1 else parts[0], video, self.select)

    def read(self, parts: Sequence[Path]) -> tuple[xr.DataArray, np.ndarray | None]:
        video = read_video(
            parts if len(parts) > 1 else parts[0],
            frames=self.frames,
            max_side=self.max_side,
            color=self.color,
            fps=self.fps,
            drop_repeats=self.drop_repeats,
            select=self.select,
        )
        mask, source, shape = self.mask, video.attrs["source_shape"], video.shape[1:3]
        if isinstance(mask, Path):
            mask = read_mask(mask, source, shape)
        elif mask is not None and mask.shape == source != shape:
            mask = shrink(mask, shape) > 0
        return ldt_ppl.stabilize(video) if self.stabilize else video, mask
