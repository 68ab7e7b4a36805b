"""The command line: argument parsing and printing. It imports nothing heavy until it must."""

import sys
import warnings
from collections.abc import Sequence

from ldt_ppl.cli.parser import INTERRUPTED, make_parser
from ldt_ppl.errors import LDTError


def _say(kind: str, message: object) -> None:
    print(f"ldt-ppl: {kind}: {' '.join(str(message).splitlines())}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say("warning", message)
        try:
            from ldt_ppl.cli import commands

            return getattr(commands, args.command)(args)
        except (LDTError, OSError) as error:
            _say("error", error)
            return 1
        except KeyboardInterrupt:
            _say("error", "Interrupted.")
            return INTERRUPTED
