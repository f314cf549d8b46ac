"""The ``file`` argument of ``fit``: reuse of a saved fit whose inputs have not changed."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from stanirt.api.fit import Fit, load
from stanirt.core.errors import StanirtError, warn
from stanirt.core.formatting import format_value
from stanirt.core.rng import resolve_seed
from stanirt.io.codec import decode_value, encode_value
from stanirt.io.files import PathLike
from stanirt.runtime.progress import print_status
from stanirt.sampler.settings import DEFAULT_DRAWS, Run, SamplerOptions
from stanirt.spec.model_spec import ModelSpec


def load_or_fit(
    spec: ModelSpec, arguments: Mapping[str, Any], file: PathLike, fit_model: Callable[[], Fit]
) -> Fit:
    """Load `file` if it is a fit of `spec` with these arguments. Otherwise fit, and save there.

    `arguments` has the fields of `SamplerOptions` as the user gave them. A seed of None matches
    any seed. A file that is not a saved fit is an error, which is raised before `fit_model` runs.
    """
    if not isinstance(file, str | os.PathLike):
        raise StanirtError(f'file={format_value(file)} must be a path, such as "study.nc".')
    path = Path(file).expanduser().absolute()
    options = asdict(SamplerOptions(**{**arguments, "seed": resolve_seed(arguments["seed"])}))
    if arguments["seed"] is None:
        del options["seed"]

    initial_version = _get_file_version(path)
    change = None
    if initial_version is not None:
        saved_fit = _load_saved_fit(path)
        change = _find_model_change(saved_fit.spec, spec)
        change = change or _find_option_change(saved_fit.run, options)
        if change is None:
            print_status(f"loaded the fit in {path}, whose data, model and arguments are the same")
            return saved_fit
        del saved_fit  # Its draws would occupy memory during the fit.
    _validate_directory(path)
    if change:
        print_status(f"refitting, because {change} changed since {path} was saved")

    fit = fit_model()
    try:
        if _get_file_version(path) not in (initial_version, None):
            _load_saved_fit(path)  # Another program wrote the file during the fit.
        fit.save(path)
    except StanirtError as error:
        warn(f"The fit succeeded, but was not saved. {error}")
    else:
        print_status(f"saved the new fit in {path}")
    return fit


def _get_file_version(path: Path) -> tuple[int, int, int] | None:
    """Return a value that changes when the file does, or None if there is no file."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise StanirtError(f"file={path} is not usable: {error}. Give another path.") from error
    return status.st_ino, status.st_size, status.st_mtime_ns


def _load_saved_fit(path: Path) -> Fit:
    message = f"file={path} exists and is not a saved fit, so it is not replaced."
    remedy = "Give another path, or delete it."
    if not path.is_file():
        raise StanirtError(f"{message} It is not a regular file. Give another path.")
    try:
        result = load(path)
    except StanirtError as error:
        raise StanirtError(f"{message} {remedy} {error}") from error
    if not isinstance(result, Fit):
        raise StanirtError(f"{message} It holds a {type(result).__name__}. {remedy}")
    return result


def _validate_directory(path: Path) -> None:
    directory = path.resolve().parent
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise StanirtError(
            f"file={path} cannot be written, because {directory} is not a writable directory. "
            "Create it, or give another path."
        )


def _find_model_change(saved_spec: ModelSpec, spec: ModelSpec) -> str | None:
    """Name the first part that differs. The data precedes the default priors that depend on it."""
    # Saving normalises some types, such as those of table columns.
    arrays: dict[str, np.ndarray] = {}
    spec = decode_value(encode_value(spec, arrays), arrays)
    parts = {
        "the formula": (saved_spec.formula, spec.formula),
        "the data or its coding": (saved_spec.data, spec.data),
        "the data or the model's variables": (saved_spec.frame, spec.frame),
        "the model's terms": (saved_spec.population, spec.population),
        "the priors": (saved_spec.priors, spec.priors),
        "the model": (saved_spec, spec),
    }
    return next((name for name, pair in parts.items() if not _has_equal_encoding(*pair)), None)


def _has_equal_encoding(first: object, second: object) -> bool:
    first_arrays: dict[str, np.ndarray] = {}
    second_arrays: dict[str, np.ndarray] = {}
    first_document = json.dumps(encode_value(first, first_arrays))
    second_document = json.dumps(encode_value(second, second_arrays))
    return first_document == second_document and all(
        np.array_equal(values, second_arrays[name], equal_nan=True)
        for name, values in first_arrays.items()
    )


def _find_option_change(run: Run, options: Mapping[str, object]) -> str | None:
    """Name the first sampler argument that differs from the saved run's."""
    saved_options = run.options
    if saved_options is None:
        # The run records only its final settings. A setting that is now omitted could have been
        # chosen automatically, except for fewer draws than the default.
        saved_options = {
            name: value
            for name, value in asdict(run.settings).items()
            if options.get(name) == value
        }
        if run.settings.draws < DEFAULT_DRAWS:
            saved_options["draws"] = run.settings.draws
    changes = (name for name, value in options.items() if saved_options.get(name) != value)
    return next((f"the argument {name}" for name in changes), None)
