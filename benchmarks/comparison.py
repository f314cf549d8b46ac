"""Compare the minimum effective sample size (ESS) per second of stanirt and its peers."""

import json
import os
import subprocess
import sys
from dataclasses import asdict
from fnmatch import fnmatch

from benchmarks import markdown
from benchmarks.runs import Measurement, RunSettings

RASCH_TREE_PREFIXES = ("rasch", "random_items", "covariates", "sparse", "jackson", "pirls")
ALL_PREFIXES = (
    *RASCH_TREE_PREFIXES,
    "2pl",
    "sparse_2pl",
    "sat12",
    "graded",
    "binomial",
    "gaussian",
)
OPTION_PREFIXES = ("3pl", "styles", "content", "shift", "mixture", "categories")
# The cases that each peer supports, by the part of their name before the hyphen.
PEERS = {
    "numpyro": (*ALL_PREFIXES, *OPTION_PREFIXES, "bfi", "pisa", "schools"),
    "pymc": (*ALL_PREFIXES, "bfi"),
    "bambi": (*RASCH_TREE_PREFIXES, "gaussian"),
    "brms": ALL_PREFIXES,
    "jags": ("binomial", "gaussian"),
}
# NumPyro is the fastest peer, so the others run only on the README's case.
DEFAULT_PEERS = ["numpyro", "pymc:rasch-316", "bambi:rasch-316", "brms:rasch-316"]
DEFAULT_SHORT_PEERS = ["numpyro:jackson-9051", "brms"]


def compare_tools(case_names, peer_patterns, short_patterns, seed):
    """Print a row per case, with the ratio of stanirt's ESS per second to each peer's.

    A pattern is a peer's name, such as "brms", or a name and a glob, such as "pymc:rasch-*".
    """
    full_settings = RunSettings(seed=seed)
    short_settings = RunSettings(chains=2, warmup=300, draws=300, seed=seed)
    peer_names = [name for name in PEERS if name in {p.partition(":")[0] for p in peer_patterns}]
    markdown.print_header(["Case", "Program", "Seconds", "LOO, s", "ESS/s", *peer_names])
    for case_name in case_names:
        baseline = measure_tool(case_name, "stanirt", full_settings)
        if baseline is None:
            continue
        cells = [
            f"`{case_name}`",
            baseline.program,
            f"{baseline.seconds:.2f}",
            f"{baseline.analysis_seconds:.2f}",
            f"{baseline.ess_per_second:,.0f}",
        ]
        for peer_name in peer_names:
            is_supported = case_name.partition("-")[0] in PEERS[peer_name]
            is_short = _matches_any(short_patterns, peer_name, case_name)
            measurement = None
            if is_supported and _matches_any(peer_patterns, peer_name, case_name):
                settings = short_settings if is_short else full_settings
                measurement = measure_tool(case_name, peer_name, settings)
            cells.append(_format_ratio(baseline, measurement, is_short))
        markdown.print_row(cells)


def measure_tool(case_name, tool_name, settings):
    """Return a `Measurement`, or None if the tool fails.

    Each tool runs in a new process, so that no library's threads or settings affect another.
    """
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")
    }
    environment["OMP_NUM_THREADS"] = "1"
    settings_json = json.dumps(asdict(settings))
    command = [sys.executable, "-m", "benchmarks.worker", case_name, tool_name, settings_json]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        error_line = process.stderr.strip().splitlines()[-1]
        print(f"{case_name}: {tool_name} failed: {error_line}", file=sys.stderr)
        return None
    measurement = Measurement(**json.loads(process.stdout.splitlines()[-1]))
    print(
        f"{case_name}: {tool_name}, minimum ESS {measurement.min_ess:,.0f} in "
        f"{measurement.seconds:.2f} s",
        file=sys.stderr,
        flush=True,
    )
    return measurement


def _matches_any(patterns, peer_name, case_name):
    qualified_patterns = (pattern if ":" in pattern else f"{pattern}:*" for pattern in patterns)
    return any(fnmatch(f"{peer_name}:{case_name}", pattern) for pattern in qualified_patterns)


def _format_ratio(baseline, measurement, is_short):
    if measurement is None:
        return ""
    ratio = baseline.ess_per_second / measurement.ess_per_second
    footnote_marker = "*" if is_short else ""
    return f"{ratio:,.1f}x{footnote_marker}"
