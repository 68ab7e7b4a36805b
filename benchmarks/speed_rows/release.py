"""Work whose target is set by an older release, which runs beside this one."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from speed_rows.common import (
    HERE,
    at_most,
    in_new_process,
    larger_video,
    megabytes,
    size_of,
    standard_video,
)

OLD = "559468b"
COMPILING = """
from numba.core import event
with event.install_timer("numba:compile", (spent := []).append):
    ldt.fit(video, 3, random_seed=0)
result = sum(spent)
"""
SAVING = """
fitted, times = ldt.fit(video, 2, max_iter=2, random_seed=0), []
for name in "abc":
    began = time.perf_counter()
    fitted.save(name + ".nc")
    times.append(time.perf_counter() - began)
result = sorted(times)[1]
"""
MEMORY = """
ldt.fit(video, 3, max_iter=1, draws=2, random_seed=0)
result = 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def compiling(release: Path) -> Iterator[str]:
    times = []
    for checkout in (HERE, release):
        with tempfile.TemporaryDirectory() as empty:
            times.append(
                in_new_process(COMPILING, standard_video(), checkout, NUMBA_CACHE_DIR=empty)
            )
    yield at_most("Compiling for a first default `fit`", times[0], OLD, times[1], 0.5)


def saving(release: Path, clip: Path | None) -> Iterator[str]:
    video = larger_video(clip)
    ours, theirs = (in_new_process(SAVING, video, checkout) for checkout in (HERE, release))
    yield at_most(f"Saving a fit of {size_of(video)}", ours, OLD, theirs, 1 / 3)


def memory(release: Path) -> Iterator[str]:
    video = standard_video((720, 1280), 100)
    ours, theirs = (in_new_process(MEMORY, video, checkout) for checkout in (HERE, release))
    work = f"`fit` of {size_of(video)}, one iteration: the process's peak memory"
    yield at_most(work, ours, OLD, theirs, 1, megabytes)
