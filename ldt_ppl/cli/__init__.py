"""The command line. Each command is a module with `SUMMARY`, `add_arguments` and `run`.

`--help` and typos are answered at once, so a command imports what is heavy inside its `run`.
"""

import argparse
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from ldt_ppl.cli import demo, monitor, segment, synthesize, track
from ldt_ppl.cli.arguments import whole
from ldt_ppl.cli.console import INTERRUPTED, complain
from ldt_ppl.errors import LDTError

COMMANDS = {
    "demo": demo,
    "monitor": monitor,
    "segment": segment,
    "synthesize": synthesize,
    "track": track,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        complain("error", f"{message}. See '{self.prog} --help'.")
        self.exit(2)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="ldt-ppl",
        description="Split a fixed-camera video into regions that move differently.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=version("ldt-ppl"))
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        add = commands.add_parser(
            name, help=command.SUMMARY, description=command.SUMMARY, allow_abbrev=False
        ).add_argument
        command.add_arguments(add)
        add("--seed", type=whole(0), default=0, metavar="N", help="random seed (default: 0)")
        add("--force", action="store_true", help="overwrite earlier results")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain("warning", message)
        try:
            return COMMANDS[args.command].run(args)
        except (LDTError, OSError) as error:
            complain("error", error)
        except MemoryError:
            complain("error", "The memory ran out. Use fewer frames or smaller ones.")
        except KeyboardInterrupt:
            complain("error", "Interrupted.")
            return INTERRUPTED
    return 1
