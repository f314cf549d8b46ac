"""The ``fit``, ``ability`` and ``score`` commands."""

import sys
import tempfile
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from stanirt.analysis.comparison.ranking import compare
from stanirt.api.base_model import BaseModel
from stanirt.api.fit import Fit, load
from stanirt.api.stan_fit import StanFit
from stanirt.cli import inputs, outputs
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_count
from stanirt.core.rng import resolve_seed
from stanirt.io.tables.writing import format_csv, write_csv
from stanirt.runtime.progress import print_status
from stanirt.spec import formatting


def _stage_results(
    models: Mapping[str, BaseModel], options: Namespace, seed: int, directory: Path
) -> None:
    """Fit the models, and write all their results to `directory`."""
    from stanirt.reports.page import report

    fits = {}
    for name, model in models.items():
        print_status(f"fitting {name}: {formatting.format_counts(model.spec)}")
        fits[name] = model.fit(
            seed=seed,
            chains=options.chains,
            draws=options.draws,
            cores=options.cores,
            timeout=options.timeout,
        )
        outputs.write_model_files(fits[name], directory / name if len(models) > 1 else directory)
    if len(fits) > 1:
        write_csv(compare(fits).drop(columns="dse"), directory / outputs.COMPARISON_FILE)
    print_status("writing the report")
    report(fits, directory / outputs.REPORT_FILE)


def _fit_models(models: Mapping[str, BaseModel], options: Namespace) -> None:
    """Fit the models. The output directory changes only once every result is complete."""
    output_directory = Path(options.out)
    seed = resolve_seed(options.seed)
    targets = [output_directory / outputs.REPORT_FILE]
    model_directories = [output_directory]
    if len(models) > 1:
        targets.append(output_directory / outputs.COMPARISON_FILE)
        model_directories = [output_directory / name for name in models]
    targets += [directory / name for directory in model_directories for name in outputs.MODEL_FILES]
    try:
        previous_results = outputs.find_previous_results(output_directory)
        outputs.validate_replaceable(options, [*targets, *previous_results])
        output_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".stanirt-", dir=output_directory) as staging:
            _stage_results(models, options, seed, Path(staging))
            outputs.publish_results(Path(staging), output_directory, previous_results)
    except StanirtError:  # FitTimeout is also an OSError.
        raise
    except OSError as error:
        raise StanirtError(f"Could not write to {output_directory}: {error.strerror}.") from error
    print(output_directory / outputs.REPORT_FILE)


def run_fit(options: Namespace) -> None:
    _fit_models(inputs.build_item_models(options), options)


def run_ability(options: Namespace) -> None:
    _fit_models({"ability": inputs.build_student_model(options)}, options)


def run_score(options: Namespace) -> None:
    if options.out:
        outputs.validate_replaceable(options, [Path(options.out)])
    saved = load(options.calibration)
    if isinstance(saved, StanFit):
        raise StanirtError(
            f"{options.calibration} is the fit of a Stan program, which cannot score new data. "
            "Pass a calibration, or the fit of a stanirt model."
        )
    calibration = saved.calibration() if isinstance(saved, Fit) else saved
    spec = calibration.posterior.spec
    if spec.pooling:
        scores, trials, covariates = inputs.read_new_scores(options, spec)
        table = calibration.score(scores, trials=trials, covariates=covariates, seed=options.seed)
    elif options.score or options.trials or options.person:
        raise StanirtError(
            "--score, --trials and --person apply only to a calibration from `stanirt ability`. "
            "A calibration of items uses the column names of its fit."
        )
    else:
        table = calibration.score(inputs.read_new_responses(options, spec), seed=options.seed)
    if options.out:
        write_csv(table, options.out)
        print_status(f"wrote {format_count(len(table), 'score')} to {options.out}")
    else:
        sys.stdout.write(format_csv(table))
