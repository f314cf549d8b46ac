"""Mutation fuzzing of the table reader, the formula parser and the prior parser.

This is not part of CI. Run ``python -m tests.fuzz [--seconds 60] [--seed 0]``. The exit status is
1 if any input raises an exception other than `StanirtError`.
"""

import argparse
import io
import os
import random
import tempfile
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
import pyreadstat

from stanirt import StanirtError, read_table
from stanirt.formula.parser import parse_formula
from stanirt.priors.distributions import Prior

TEXT_TABLES = [
    b'id,age,Q1,Q2\n007,20.5,1,NA\n"a, b",31,2,None\nc,,3,yes\n',
    b'sep=;\nTitle\n\n"";"id";"age"\n"1";"a";1.234,5\n"2";"b";-1,5e-3\nA note on the table\n',
    b'id,age\nID,Age\n"{""ImportId"":""a""}","{""ImportId"":""b""}"\n1,2\n',
    b"Respondent ID,Collector ID,id,Agree?,\n,,,age,Q1\n1,2,3,4,5\n",
    b"id\tage\n" + b'"a"\t1,5\n' * 520,
]
FORMULAS = [
    b"0 + item:node + (0 + node | person)",
    b"y | trials(n) ~ (a + b)^2 * log(`my x`) - 1 + I(x^2) + (x || school/class)",
]
PRIORS = [b"normal(0, 3)", b"student_t(3, 0, 2.5)", b"gamma(0.1, 1e-1)", b"lkj(2)", b"flat"]
PRIOR_FAMILIES = ("normal", "student_t", "cauchy", "gamma", "exponential", "lkj", "flat")
TOKENS = [
    *(character.encode() for character in ',;\t|"\n\r \0.()`~+-*:/^01é²٣１\ufeff\xa0'),
    *(b"\xff", b"NA", b"1e999", b"9" * 30, b"Inf", b"||", b"id"),
]


def mutate_bytes(content: bytes, rng: random.Random, *, preserve_length: bool = False) -> bytes:
    """Apply a few random insertions, deletions, duplications or byte substitutions."""
    mutated = bytearray(content)
    for _ in range(rng.randint(1, 5)):
        start = rng.randrange(len(mutated) + 1)
        if preserve_length:
            mutated[start - 1] = rng.randrange(256)
        else:
            stop = start + rng.choice([0, 0, 1, 2, 10])
            mutated[start:stop] = rng.choice([rng.choice(TOKENS), b"", mutated[start:stop] * 2])
    return bytes(mutated)


def create_binary_tables() -> dict[str, bytes]:
    table = pd.DataFrame({"id": ["a", "b", "c"], "age": [20.5, 31, None], "Q1": [1, 2, 3]})
    value_labels = {"Q1": {1: "no", 2: "yes"}}
    writers = {
        "xlsx": partial(table.to_excel, index=False),
        "parquet": table.to_parquet,
        "sav": partial(pyreadstat.write_sav, table, variable_value_labels=value_labels),
        "dta": partial(pyreadstat.write_dta, table, variable_value_labels=value_labels),
    }
    contents = {}
    with tempfile.TemporaryDirectory() as directory:
        for file_format, write_file in writers.items():
            path = Path(directory, f"table.{file_format}")
            write_file(str(path))
            contents[file_format] = path.read_bytes()
    return contents


def read_bytes(content: bytes, file_format: str) -> None:
    """Read a table, with column roles for half of the inputs."""
    roles = {"ids": "id", "numbers": "age", "labels": ["no", "yes"]} if sum(content) % 2 else {}
    read_table(io.BytesIO(content), file_format=file_format, **roles)


def get_cpu_seconds() -> float:
    """Return the user and system time of this process and its children."""
    return sum(os.times()[:4])


def fuzz_target(
    name: str, parse: Callable[[bytes], object], samples: list[bytes], seconds: float, seed: int
) -> int:
    """Fuzz for `seconds` of CPU time. Print and count the distinct unexpected exceptions."""
    rng = random.Random(seed)
    is_binary = name not in ("csv", "formula", "prior")
    deadline = get_cpu_seconds() + seconds
    failures = set()
    input_count = 0
    while get_cpu_seconds() < deadline:
        content = mutate_bytes(rng.choice(samples), rng, preserve_length=is_binary)
        input_count += 1
        try:
            parse(content)
        except StanirtError:
            pass
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            location = f"{frame.filename}:{frame.lineno}"
            if location not in failures:
                print(f"{name}: {error!r} at {location} for {content[:200]!r}")
            failures.add(location)
    print(f"{name}: {input_count:,} inputs, {len(failures)} distinct failures", flush=True)
    return len(failures)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="total CPU time")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    def decode_text(content: bytes) -> str:
        return content.decode(errors="replace")

    targets = [  # name, parser, samples, share of the time
        ("csv", partial(read_bytes, file_format="csv"), TEXT_TABLES, 0.4),
        ("formula", lambda content: parse_formula(decode_text(content)), FORMULAS, 0.15),
        (
            "prior",
            lambda content: Prior.parse(decode_text(content), "b", PRIOR_FAMILIES),
            PRIORS,
            0.05,
        ),
    ]
    for file_format, content in create_binary_tables().items():
        targets.append((file_format, partial(read_bytes, file_format=file_format), [content], 0.1))
    failure_count = sum(
        fuzz_target(name, parse, samples, share * options.seconds, options.seed)
        for name, parse, samples, share in targets
    )
    return int(failure_count > 0)


if __name__ == "__main__":
    raise SystemExit(main())
