"""The command-line options that every sweep command shares."""

import argparse
import sys
from collections.abc import Callable
from typing import Any

from vastlib.sweeps.slurm import Slurm


def add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--epochs`, `--device`, `--runs-dir`, `--workers`, `--dry-run` and the Slurm options to `parser`."""
    parser.add_argument("--epochs", help="epochs per run (default: the paper's)")
    parser.add_argument("--device", default="cpu", help="cpu (default) or cuda")
    parser.add_argument("--runs-dir", default="runs", help="the store's directory (default: runs)")
    parser.add_argument("--workers", help="the number of processes that train at once")
    parser.add_argument("--dry-run", action="store_true", help="only list the missing runs and their cost")
    slurm = parser.add_argument_group("Slurm", "Each of these options implies --slurm.")
    slurm.add_argument("--slurm", action="store_true", help="submit job arrays")
    slurm.add_argument("--partition", help="default: the cluster's")
    slurm.add_argument("--minutes", help=f"the time limit per job (default: {Slurm.minutes})")
    slurm.add_argument("--memory-gb", help=f"the memory per job (default: {Slurm.memory_gb})")
    slurm.add_argument("--account", help="the account to charge")
    slurm.add_argument("--qos", help="the quality of service")
    slurm.add_argument("--gpus", help="the GPUs per job: 2, a100 or a100:2 (default: one with --device cuda)")
    slurm.add_argument(
        "--sbatch",
        action="append",
        default=[],
        metavar="NAME[=VALUE]",
        help="another sbatch option, as in --sbatch constraint=avx512; may be repeated",
    )


def parse_sweep_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords `workers`, `dry_run` and `slurm` for `sweep`.

    The caller applies `arguments.epochs`, `arguments.device` and `arguments.runs_dir` itself.
    """
    names = ("partition", "minutes", "memory_gb", "account", "qos", "gpus")
    request = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    options = {name: value if equals else True for name, equals, value in (o.partition("=") for o in arguments.sbatch)}
    slurm = Slurm(**request, options=options) if arguments.slurm or request or options else None
    return {"workers": arguments.workers, "dry_run": arguments.dry_run, "slurm": slurm}


def run_command(main: Callable[[], object]) -> None:
    """Call `main`. On bad input, a failed run or Ctrl-C, exit with a message instead of a traceback."""
    try:
        main()
    except (ValueError, OSError, MemoryError, RuntimeError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted. Run the same command to resume.")
