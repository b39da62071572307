"""The command line. `python -m vastlib runs` is the command behind `make runs`."""

import argparse

from vastlib.config import VARIANTS, Config, parsing
from vastlib.storage.store import Store
from vastlib.sweeps import paper
from vastlib.sweeps.arguments import add_sweep_arguments, parse_sweep_options, run_command
from vastlib.sweeps.runner import sweep


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m vastlib")
    commands = parser.add_subparsers(dest="command", required=True)
    runs = commands.add_parser("runs", help="train the missing runs of the paper's 62 configurations")
    runs.add_argument("--seeds", required=True, help="the number of seeds per configuration")
    runs.add_argument("--variant", default="both", help="paper, released or both (default)")
    runs.add_argument("--no-weights", action="store_true", help="store the series without the weights")
    add_sweep_arguments(runs)
    arguments = parser.parse_args()

    variant = parsing.parse_name("variant", arguments.variant, (*VARIANTS, "both"))
    configs = paper.build_configs(VARIANTS if variant == "both" else (variant,), epochs=arguments.epochs)
    sweep(
        [Config.create(config, device=arguments.device) for config in configs],
        arguments.seeds,
        runs_dir=Store(arguments.runs_dir, keep_weights=not arguments.no_weights),
        **parse_sweep_options(arguments),
    )


if __name__ == "__main__":
    run_command(main)
