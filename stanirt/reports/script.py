"""Generate the section of a report with the code that repeats it."""

from collections.abc import Iterator, Mapping

from stanirt.core.labels import LabelLike, to_label
from stanirt.reports.blocks import Block
from stanirt.reports.model_arguments import build_model_call
from stanirt.reports.protocol import ReportedFit
from stanirt.reports.source import Call, Name, format_source
from stanirt.sampler.settings import DEFAULT_DRAWS, Run


def generate_code_blocks(fits: Mapping[LabelLike, ReportedFit]) -> Iterator[Block]:
    is_ability_model = next(iter(fits.values())).spec.pooling is not None
    inputs = (
        "scores and trials are the fitted counts"
        if is_ability_model
        else "data is the fitted table"
    )
    if any(fit.spec.has_student_predictors for fit in fits.values()):
        inputs += ", and data is the table of students"
    yield Block(
        "text",
        f"This code repeats the analysis, where {inputs}. With other software versions or another "
        "processor, the results agree up to Monte Carlo error.",
    )
    yield Block("preformatted", format_script(fits))
    for name, fit in fits.items():
        lines = _list_run_details(fit)
        yield Block("preformatted", "\n".join([f"{name}:", *lines] if len(fits) > 1 else lines))


def format_script(fits: Mapping[LabelLike, ReportedFit]) -> str:
    """Return a script that defines and fits each model, and writes the report."""
    is_comparison = len(fits) > 1
    lines = ["fits = {}"] if is_comparison else []
    for name, fit in fits.items():
        call = build_model_call(fit.spec)
        if isinstance(call.keywords["priors"], Name):
            lines.append("# Define priors as in the section Model.")
        fit_call = Call("model.fit", (), _get_sampler_arguments(fit.run))
        target = f"fits[{format_source(to_label(name))}]" if is_comparison else "fit"
        lines += [f"model = {format_source(call)}", f"{target} = {format_source(fit_call)}", ""]
    lines.append(f'si.report({"fits" if is_comparison else "fit"}, "report.html")')
    body = "\n".join(lines)
    pandas_import = "import pandas as pd\n" if "pd.DataFrame(" in body else ""
    return f"{pandas_import}import stanirt as si\n\n{body}"


def _get_sampler_arguments(run: Run) -> Mapping[str, object]:
    """Return the recorded arguments of ``fit``, or infer them for a file that has none."""
    if run.options is not None:
        return run.options
    settings = run.settings
    # An explicit number of draws would prevent a longer rerun.
    draws = None if settings.draws == DEFAULT_DRAWS else settings.draws
    return {"seed": settings.seed, "chains": settings.chains, "draws": draws}


def _list_run_details(fit: ReportedFit) -> list[str]:
    run = fit.run
    settings = run.settings
    return [
        f"seed {settings.seed}; {settings.chains} chains of {settings.draws:,} draws after "
        f"{settings.warmup} warm-up iterations",
        f"program {run.program}, metric {settings.metric}, "
        f"target_accept {settings.target_accept}, attempt {run.attempts}",
        ", ".join(f"{name} {version}" for name, version in run.versions.items()),
    ]
