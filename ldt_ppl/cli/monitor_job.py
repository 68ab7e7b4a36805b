"""The job of `ldt-ppl monitor`: watch one recording, in constant memory."""

from array import array
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from matplotlib.figure import Figure

from ldt_ppl.cli.job import Job, Row, Source
from ldt_ppl.files.fitfile import read_fit
from ldt_ppl.files.outputs import Stage
from ldt_ppl.files.write import write_frames
from ldt_ppl.monitoring.events import Events
from ldt_ppl.monitoring.overlay import marked, picture_of
from ldt_ppl.monitoring.sources import at_the_fits_rate, read_feed
from ldt_ppl.monitoring.watch import FALSE_ALARM_RATE, Watch
from ldt_ppl.plots.timelines import draw_surprise
from ldt_ppl.runtime.progress import reporting


@dataclass(frozen=True, eq=False)
class Monitoring(Job):
    fit: Path
    false_alarm_rate: float = FALSE_ALARM_RATE
    stabilize: bool = False
    frames: slice | None = None
    fps: float | None = None
    select: Mapping[str, Any] | None = None

    files = ("events.csv", "overlay.mp4", "surprise.png")
    receipt: ClassVar = "watch.json"
    stale: ClassVar = (receipt,)
    columns: ClassVar = {"frames": int, "events": int, "foreground": float}
    headline: ClassVar = "frames: {frames:,}, events: {events}, foreground: {foreground:.2%}"

    def run(self, source: Source, stage: Stage, progressbar: bool = False) -> Row:
        fit = read_fit(self.fit)
        feed = read_feed(fit, list(source), frames=self.frames, fps=self.fps, select=self.select)
        feed = at_the_fits_rate(fit, feed)
        pictures: deque[np.ndarray] = deque()  # of the frames whose surprise is still to come
        highest, shares, status = array("d"), array("d"), "done"
        events = Events(fit.labels.values, feed.box)

        def frames() -> Iterator[np.ndarray]:
            """Ctrl-C ends the frames, so that what has been read is still written."""
            nonlocal status
            try:
                for frame in feed.frames:
                    pictures.append(picture_of(frame, watch.levels))
                    yield frame
                    report("Watching frame", len(shares), feed.length)
            except KeyboardInterrupt:
                status = "interrupted"

        def overlays() -> Iterator[np.ndarray]:
            for index, surprise in enumerate(watch.surprises(frames())):
                foreground = surprise > watch.threshold
                events.add(feed.number(index), feed.seconds(index), foreground, surprise)
                highest.append(np.fmax.reduce(surprise, axis=None))
                shares.append(foreground.mean())
                yield marked(pictures.popleft(), foreground)

        with reporting(progressbar) as report:
            report("Learning the scene", 0, None)
            watch = Watch(fit, self.false_alarm_rate, self.stabilize)
            write_frames(overlays(), stage("overlay.mp4"), feed.fps)
            table = events.table()
            table.round({"surprise": 1}).to_csv(stage("events.csv"), float_format="%.10g")
            figure = Figure(figsize=(9, 3.5), layout="constrained")
            curves = feed.number(np.arange(len(shares))), np.array(highest), np.array(shares)
            draw_surprise(figure.subplots(), *curves, watch.threshold)
            figure.savefig(stage("surprise.png"), dpi=110)
            with suppress(KeyboardInterrupt):  # a Ctrl-C after the last frame has nothing to stop
                report("Done", 0, None)
        share = round(float(np.mean(shares)), 6)
        return {"frames": len(shares), "events": len(table), "foreground": share, "status": status}
