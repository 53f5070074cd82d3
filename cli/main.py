"""Parses the command line and runs one subcommand. Only that subcommand's module is imported."""

import argparse
import gc
import os
import sys
from importlib import import_module
from io import TextIOWrapper
from types import ModuleType

from ..pipeline.model.errors import LagwiseError
from ..pipeline.native.compiling import LISTENERS
from .first_run import FirstRun

COMMANDS = {
    "demo": "watch estimators learn a simulated world side by side, with no broker",
    "check": "show how a configuration would read a sample of your files or topics",
    "replay": "run the pipeline over CSV, JSON Lines or Parquet files",
    "worker": "run the pipeline on Kafka",
    "simulate": "send synthetic traffic, following the published weights",
    "status": "show the latest posteriors",
    "experiment": "apply, list, pause, resume or stop experiments on running workers",
    "serve": "serve the HTTP API and the console: on Kafka, or with --data as the whole product",
    "move": "move the experiments of a --data directory to Kafka",
    "plan": "tell how long an experiment will take, and what it will cost",
    "window": "choose a censoring window, from a delay distribution or from your logs",
    "study": "rerun the papers' simulations, or compare methods",
}


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our matrices are small, and its spare threads only spin
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a Latin-1 terminal, or a pipe on Windows, lacks some of our signs
    LISTENERS.append(FirstRun(sys.argv[1:]).on_compiling)
    try:
        parser = _parser()
        arguments = parser.parse_args()
        if arguments.version:
            print("lagwise", import_module("importlib.metadata").version("lagwise"))
        elif "run" in arguments:
            arguments.run(arguments)
        else:
            parser.print_help()
    except BrokenPipeError:
        sys.exit(141)
    except (LagwiseError, OSError) as error:
        sys.exit(f"lagwise: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lagwise", description="Adaptive experiments that stay right when conversions come late."
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    subcommands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subcommands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if sys.argv[1:2] == [name]:
            command = _imported(name)
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    return parser


def _imported(command: str) -> ModuleType:
    gc.disable()  # imports leave no garbage, and looking for it would take a tenth of their time
    try:
        return import_module(f".{command}", __package__)
    finally:
        gc.freeze()
        gc.enable()
