"""Run the benchmarks. The machine should be otherwise idle."""

import argparse
from fnmatch import fnmatch

from benchmarks import case_studies, comparison, first_use, operations, scaling
from benchmarks.cases import CASES

# The benchmarks that take no options.
NAMED_BENCHMARKS = {
    "calls": operations.benchmark_calls,
    "overhead": operations.benchmark_overhead,
    "memorability": case_studies.benchmark_memorability,
    "big_five": case_studies.benchmark_big_five,
    "spare_cores": operations.benchmark_spare_cores,
    "first_use": first_use.benchmark_first_use,
    "wheel_speed": first_use.benchmark_wheel_speed,
}


def build_parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "targets",
        nargs="*",
        default=["*-*"],
        help=f"names or glob patterns of the cases {', '.join(CASES)} (default: all cases); "
        f"or the benchmarks scaling, {', '.join(NAMED_BENCHMARKS)}",
    )
    parser.add_argument(
        "--peers",
        nargs="*",
        default=comparison.DEFAULT_PEERS,
        help=f"the tools to compare with: {', '.join(comparison.PEERS)}; a pattern such as "
        "pymc:rasch-* restricts a peer to the matching cases (default: %(default)s)",
    )
    parser.add_argument(
        "--short",
        nargs="*",
        default=comparison.DEFAULT_SHORT_PEERS,
        help="the peers, specified as for --peers, that run only 2 chains of 300 draws after "
        "300 warm-up iterations (default: %(default)s)",
    )
    parser.add_argument(
        "--jobs",
        nargs="*",
        help=f"the jobs of the scaling benchmark: {', '.join(scaling.JOB_SIZES)} (default: all)",
    )
    parser.add_argument("--seed", type=int, default=1, help="the samplers' seed (default: 1)")
    return parser


def main():
    parser = build_parser()
    arguments = parser.parse_args()
    targets = arguments.targets
    case_names = [name for name in CASES if any(fnmatch(name, pattern) for pattern in targets)]
    if not case_names and set(targets).isdisjoint([*NAMED_BENCHMARKS, "scaling"]):
        parser.error(f"no case or benchmark matches {' '.join(targets)}; --help lists them")
    peer_names = {pattern.partition(":")[0] for pattern in arguments.peers + arguments.short}
    unknown_peers = sorted(peer_names - set(comparison.PEERS))
    if unknown_peers:
        parser.error(
            f"unknown peer {', '.join(unknown_peers)}; choose from {', '.join(comparison.PEERS)}"
        )

    if case_names:
        comparison.compare_tools(case_names, arguments.peers, arguments.short, arguments.seed)
    if "scaling" in targets:
        scaling.benchmark_scaling(arguments.jobs)
    for name in targets:
        if name in NAMED_BENCHMARKS:
            NAMED_BENCHMARKS[name]()


if __name__ == "__main__":
    main()
