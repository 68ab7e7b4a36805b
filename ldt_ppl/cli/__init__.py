"""The command line, with one module for each command.

A command imports the libraries inside its function, so that `--help` and typos are answered fast.
"""

import atexit
import gc
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from ldt_ppl.cli import demo, monitor, segment, synthesize, track
from ldt_ppl.cli.console import INTERRUPTED, complain, say
from ldt_ppl.errors import LDTError

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(segment.segment)
app.command()(track.track)
app.command()(monitor.monitor)
app.command(cls=synthesize.Command)(synthesize.synthesize)
app.command()(demo.demo)


def _show_version(wanted: bool) -> None:
    if wanted:
        say(version("ldt-ppl"))
        raise typer.Exit


@app.callback()
def _program(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Split a fixed-camera video into regions that move differently."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit code. Each error and warning is one line."""
    if argv is None:  # the process is ours, and a last search for garbage would only delay its end
        atexit.register(gc.freeze)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain("warning", message)
        warnings.filterwarnings("ignore", "A worker stopped")  # joblib renews one that has grown
        try:
            code = typer.main.get_command(app).main(argv, "ldt-ppl", standalone_mode=False)
        except typer.TyperException as error:
            complain("error", f"{error.format_message().rstrip('.')}. See --help.")
            return error.exit_code
        except (LDTError, OSError) as error:
            complain("error", error)
            return 1
        except MemoryError:
            complain("error", "The memory ran out. Use fewer frames or smaller ones.")
            return 1
    if code == INTERRUPTED:
        complain("error", "Interrupted.")
    return code
