"""The commands behind `make campaign` and `make bench`."""

import argparse

from vastbook.experiments import benchmark
from vastlib.config import parsing
from vastlib.storage.store import Store
from vastlib.sweeps.arguments import add_sweep_arguments, parse_sweep_options, run_command


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m vastbook", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    campaign = commands.add_parser("campaign", help="train the missing runs behind the verdict")
    campaign.add_argument("stages", nargs="*", help="some of the stages that the verdict's page lists (default: all)")
    add_sweep_arguments(campaign)
    bench = commands.add_parser("bench", help="time training, and store the result for Table 3")
    bench.add_argument("parts", nargs="*", help=f"some of {', '.join(benchmark.PARTS)} (default: all)")
    bench.add_argument("--seconds", default=1, help="how long each row is timed (default: 1)")
    bench.add_argument("--runs-dir", default="runs", help="the store's directory (default: runs)")
    arguments = parser.parse_args()

    if arguments.command == "bench":
        parts = [parsing.parse_name("part", part, benchmark.PARTS) for part in arguments.parts or benchmark.PARTS]
        seconds = parsing.parse_number("seconds", arguments.seconds, 0.01, 600)
        benchmark.run_benchmark(Store(arguments.runs_dir), parts, seconds)
    else:
        from vastbook.experiments.campaign import run_campaign  # deferred: it imports torch

        settings = {"epochs": arguments.epochs, "device": arguments.device}
        run_campaign(arguments.runs_dir, arguments.stages, settings, **parse_sweep_options(arguments))


if __name__ == "__main__":
    run_command(main)
