"""The files in the output directory, and the replacement of an earlier run's results."""

import contextlib
import csv
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from stanirt.api.fit import Fit
from stanirt.core.errors import StanirtError
from stanirt.io.tables.writing import escape_csv_formula, write_csv

MODEL_FILES = ("fit.nc", "calibration.nc", "summary.csv", "persons.csv")
COMPARISON_FILE = "comparison.csv"
REPORT_FILE = "report.html"


def validate_replaceable(options: Namespace, paths: Iterable[Path]) -> None:
    """Reject `paths` that exist without ``--overwrite``, or that are inputs of this run."""
    existing = [path for path in paths if path.exists()]
    if existing and not options.overwrite:
        raise StanirtError(
            f"{existing[0]} exists. Pass --overwrite to replace it, or choose another --out."
        )
    sources = [
        options.file,
        getattr(options, "calibration", None),
        *getattr(options, "mapping", []),
    ]
    for source in sources:
        if source and Path(source).exists() and any(path.samefile(source) for path in existing):
            raise StanirtError(
                f"{source} is an input, and a result would replace it. Choose another --out."
            )


def _find_compared_directories(output_directory: Path) -> list[Path]:
    """Return the subdirectories of the models that an earlier run's comparison lists."""
    try:
        with (output_directory / COMPARISON_FILE).open(encoding="utf-8-sig", newline="") as file:
            names = {record.get("model") for record in csv.DictReader(file)}
    except OSError, UnicodeError, csv.Error:
        return []
    return [
        path
        for path in output_directory.iterdir()
        if escape_csv_formula(path.name) in names and path.is_dir() and not path.is_symlink()
    ]


def find_previous_results(output_directory: Path) -> list[Path]:
    """Return the model files and the comparison that an earlier run wrote."""
    directories = _find_compared_directories(output_directory)
    paths = [output_directory / COMPARISON_FILE] if directories else []
    if (output_directory / "fit.nc").is_file():
        directories.append(output_directory)
    paths += [directory / name for directory in directories for name in MODEL_FILES]
    return [path for path in paths if path.is_file()]


def write_model_files(fit: Fit, directory: Path) -> None:
    directory.mkdir(exist_ok=True)
    fit.save(directory / "fit.nc")
    write_csv(fit.summary(), directory / "summary.csv")
    if fit.spec.pooling:
        write_csv(fit.ability(), directory / "persons.csv")
    elif fit.spec.person_group:
        write_csv(fit.persons(), directory / "persons.csv")
    if fit.spec.person_group:
        fit.calibration().save(directory / "calibration.nc")


def publish_results(
    staging_directory: Path, output_directory: Path, previous_results: Iterable[Path]
) -> None:
    """Move the staged files into `output_directory`, then delete the remaining earlier results."""
    obsolete = set(previous_results)
    for source in [path for path in staging_directory.rglob("*") if path.is_file()]:
        target = output_directory / source.relative_to(staging_directory)
        target.parent.mkdir(exist_ok=True)
        source.replace(target)
        obsolete.discard(target)
    for path in obsolete:
        path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # The directory still contains other files.
            path.parent.rmdir()
