"""The limits that Linux control groups put on this process, as a container or a job queue does."""

from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")
ROOT = Path("/sys/fs/cgroup")


def groups(controller: str) -> Iterator[Path]:
    """The folders of our group and of those above it: each one's limit binds. Some may not exist,
    since a container sees its own group at the root."""
    for line in words(MEMBERSHIP, separator="\n"):
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2, or version 1
            own = Path(path.lstrip("/"))
            yield from (ROOT / controllers / folder for folder in (own, *own.parents))


def words(path: Path, separator: str | None = None) -> list[str]:
    """What a control file holds, or nothing if there is no such file."""
    try:
        return [word for word in path.read_text(errors="replace").split(separator) if word]
    except OSError:
        return []


def numbers(folder: Path, *names: str) -> list[int]:
    """The amounts in these files. "max" and -1, which mean no limit, are left out."""
    return [int(word) for name in names for word in words(folder / name) if word.isdecimal()]
