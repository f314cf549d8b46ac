"""The command-line parser, which imports only the standard library."""

import argparse
import csv
import re
from typing import NoReturn

from stanirt import __version__

MODEL_NAMES = ("linear", "nested", "midpoint", "graded", "partial_credit")
INTEGER = re.compile("0|-?[1-9][0-9]{0,8}")
EXAMPLES = """examples:
  stanirt fit survey.xlsx --tree midpoint --categories 1,2,3,4,5 --person id --seed 1 --out results
  stanirt fit survey.csv --tree midpoint --tree graded --categories 1,2,3,4,5 --out results
  stanirt ability test.csv --score right --trials 20 --person name --out results
  stanirt score results/calibration.nc new.csv --out scores.csv
"""


type Subparsers = argparse._SubParsersAction[Parser]


class Parser(argparse.ArgumentParser):
    """A parser that reports a usage error in one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"stanirt: error: {message}. See `{self.prog} --help`.\n")


def parse_list(text: str) -> list[str]:
    """Split a comma-separated list, in which double quotes protect a comma."""
    records = csv.reader(text.splitlines(keepends=True), skipinitialspace=True)
    return [field.strip() for record in records for field in record if field.strip()]


def parse_categories(text: str) -> list[int | str]:
    """Split a list of categories, converting those that are integers in canonical form."""
    return [int(field) if INTEGER.fullmatch(field) else field for field in parse_list(text)]


def parse_assignment(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return key.strip(), value.strip()


def parse_style(text: str) -> tuple[str, list[float] | None]:
    """Parse the name of a standard style, or ``NAME=WEIGHTS``."""
    if "=" not in text:
        return text.strip(), None
    name, weights = parse_assignment(text)
    try:
        return name, [float(weight) for weight in parse_list(weights)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"the weights in {text!r} are not all numbers") from None


def _add_command(commands: Subparsers, name: str, handler: str, summary: str) -> Parser:
    """Add a subcommand. `handler` is ``module:function`` within this package."""
    parser = commands.add_parser(
        name, help=summary, description=summary[0].upper() + summary[1:] + "."
    )
    parser.set_defaults(handler=handler)
    return parser


def _add_file_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="a CSV, TSV, xlsx, SPSS (.sav), Stata (.dta) or parquet file"
    )
    add_argument = parser.add_argument_group("input file").add_argument
    add_argument(
        "--encoding",
        default="utf-8",
        help="encoding of a text file, such as cp932 or cp1252 (default: utf-8)",
    )
    add_argument("--sheet", help="worksheet to read, if several have data")
    add_argument(
        "--delimiter", help="field delimiter (default: detected among comma, semicolon, tab and |)"
    )
    add_argument(
        "--decimal", choices=(".", ","), metavar="MARK", help="decimal mark (default: detected)"
    )
    add_argument(
        "--header", type=int, metavar="LINE", help="line number of the header (default: detected)"
    )


def _add_sampling_options(parser: argparse.ArgumentParser) -> None:
    add_argument = parser.add_argument_group("sampling and output").add_argument
    add_argument("--out", required=True, metavar="DIR", help="output directory")
    add_argument("--overwrite", action="store_true", help="replace existing results")
    add_argument(
        "--prior",
        action="append",
        type=parse_assignment,
        default=[],
        metavar="KEY=PRIOR",
        help='a prior, such as "b=normal(0, 3)" or preset=brms; repeatable',
    )
    add_argument(
        "--seed", type=int, help="random seed (default: generated, and recorded in the report)"
    )
    add_argument("--chains", type=int, default=4, help="number of chains (default: 4)")
    add_argument(
        "--draws", type=int, help="draws per chain (default: 1,000, increased if necessary)"
    )
    add_argument("--cores", type=int, help="number of CPU cores (default: all available)")
    add_argument("--timeout", type=float, metavar="SECONDS", help="time limit for each fit")


def _add_score_options(parser: argparse.ArgumentParser, title: str) -> None:
    add_argument = parser.add_argument_group(title).add_argument
    add_argument(
        "--score",
        metavar="COLUMN",
        help='number of correct responses (default: "score", or the only other column)',
    )
    add_argument(
        "--trials",
        metavar="N|COLUMN",
        help='number of items (default: the column "trials")',
    )
    add_argument(
        "--person",
        metavar="COLUMN",
        help="person IDs (default: row names, or each record's position)",
    )


def _add_fit_command(commands: Subparsers) -> None:
    parser = _add_command(
        commands,
        "fit",
        "commands:run_fit",
        "fit item response trees, and write tables and a report",
    )
    add_argument = parser.add_argument_group("model").add_argument
    add_argument(
        "--tree",
        action="extend",
        type=parse_list,
        default=[],
        metavar="NAME",
        help=f"{', '.join(MODEL_NAMES)}; several are fitted and compared",
    )
    add_argument(
        "--mapping",
        action="append",
        default=[],
        metavar="FILE",
        help="custom tree: one row per path, with its category and 0, 1 or - for each node",
    )
    add_argument(
        "--categories",
        type=parse_categories,
        metavar="A,B,...",
        help="response categories in order, as spelled in the file",
    )
    add_argument(
        "--item-categories",
        action="append",
        type=parse_assignment,
        default=[],
        metavar="ITEMS=A,B,...",
        help="categories of items that differ from --categories; repeatable",
    )
    add_argument(
        "--formula", help='formula of the trees (default: "0 + item:node + (0 + node | person)")'
    )
    add_argument(
        "--scale",
        action="append",
        type=parse_assignment,
        default=[],
        metavar="NAME=ITEMS",
        help="a scale and its items; repeatable",
    )
    add_argument(
        "--discrimination",
        type=parse_list,
        nargs="?",
        const=True,
        metavar="NODES",
        help="nodes with a discrimination for each item; without NODES, all nodes and steps",
    )
    add_argument(
        "--content-loading",
        action="store_true",
        help="let each scale's trait load on the extremity nodes of the trees",
    )
    add_argument(
        "--acquiescence",
        choices=("shift", "mixture"),
        help="add a trait of acquiescence to the trees; requires --reverse",
    )
    add_argument(
        "--guessing",
        action="store_true",
        help="give each two-category item of the trees a guessing probability",
    )
    add_argument(
        "--style",
        action="append",
        type=parse_style,
        default=[],
        metavar="NAME[=WEIGHTS]",
        help="a response style of partial_credit: extreme, midpoint, acquiescence, or a name with "
        "a weight for each category; repeatable",
    )
    add_argument = parser.add_argument_group("columns").add_argument
    add_argument(
        "--person",
        metavar="COLUMN",
        help="person IDs (default: row names, or each record's position)",
    )
    add_argument(
        "--items",
        type=parse_list,
        metavar="A,B,...",
        help="names, patterns such as 'Q*', or ranges such as Q1..Q9 "
        "(default: the remaining columns, if all belong to numbered series)",
    )
    add_argument("--item", metavar="COLUMN", help="item column of long data")
    add_argument("--response", metavar="COLUMN", help="response column of long data")
    add_argument("--occasion", metavar="COLUMN", help="distinguishes repeated measures")
    add_argument(
        "--missing",
        type=parse_list,
        default=[],
        metavar="CODES",
        help="missing-response codes; write negative codes as --missing=-9,-8",
    )
    add_argument(
        "--reverse",
        type=parse_list,
        default=[],
        metavar="ITEMS",
        help="reverse-keyed items",
    )
    _add_sampling_options(parser)
    _add_file_options(parser)


def _add_ability_command(commands: Subparsers) -> None:
    parser = _add_command(
        commands,
        "ability",
        "commands:run_ability",
        "estimate abilities from test scores, with tables and a report",
    )
    _add_score_options(parser, "columns")
    parser.add_argument(
        "--formula", help='covariates and groups that predict ability: "female + (1 | school)"'
    )
    parser.add_argument(
        "--pooling",
        choices=("partial", "complete", "none"),
        default="partial",
        help="pooling of abilities across persons (default: partial)",
    )
    _add_sampling_options(parser)
    _add_file_options(parser)


def _add_score_command(commands: Subparsers) -> None:
    parser = _add_command(
        commands, "score", "commands:run_score", "score new persons with a saved calibration or fit"
    )
    parser.add_argument("calibration", metavar="CALIBRATION", help="calibration.nc or fit.nc")
    parser.add_argument("--out", metavar="FILE", help="output CSV file (default: standard output)")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing output file")
    parser.add_argument(
        "--seed", type=int, default=0, help="seed of the numerical integration (default: 0)"
    )
    _add_score_options(parser, "for a calibration of test scores")
    _add_file_options(parser)


def _add_maintenance_commands(commands: Subparsers) -> None:
    _add_command(
        commands,
        "install",
        "operations:run_install",
        "install CmdStan and a compiler, unless already installed",
    )
    _add_command(
        commands,
        "doctor",
        "operations:run_doctor",
        "check the toolchain, the cache and the machine",
    )
    cache = commands.add_parser("cache", help="manage the compiled programs").add_subparsers(
        required=True, metavar="ACTION"
    )
    warm = _add_command(cache, "warm", "operations:warm_cache", "precompile the Stan programs")
    warm.add_argument(
        "programs",
        nargs="*",
        metavar="PROGRAM",
        help="kernel names or .stan files to compile (default: all kernels)",
    )
    warm.add_argument("--native", action="store_true", help="optimise for this CPU; not portable")
    _add_command(cache, "list", "operations:list_cache", "list the cache entries")
    prune = _add_command(
        cache, "prune", "operations:prune_cache", "remove outdated and corrupt entries"
    )
    prune.add_argument("--all", action="store_true", help="remove every entry")


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="stanirt",
        description="Bayesian item response trees and ability models.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"stanirt {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_fit_command(commands)
    _add_ability_command(commands)
    _add_score_command(commands)
    _add_maintenance_commands(commands)
    return parser
