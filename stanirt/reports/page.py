"""Assemble the sections of a report, and write them as one HTML page."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import jinja2

from stanirt.analysis.comparison.ranking import compare
from stanirt.core.labels import LabelLike
from stanirt.io.files import PathLike, write_atomically
from stanirt.plots.arguments import Fits, to_named_fits
from stanirt.reports import checks, details, findings, script
from stanirt.reports.blocks import Block
from stanirt.reports.protocol import ReportedFit
from stanirt.runtime.blas import limit_blas_threads
from stanirt.spec import formatting

TEMPLATE_PATH = Path(__file__).with_name("page.html.jinja")
# The sections that are repeated for each fit, by heading. One without blocks is omitted.
RESULT_SECTIONS = {
    "Traits and reliability": findings.generate_trait_blocks,
    "Abilities": findings.generate_ability_blocks,
    "Covariate effects": findings.generate_covariate_blocks,
    "Variation": findings.generate_variance_blocks,
    "Items": findings.generate_item_blocks,
    "Checks": checks.generate_check_blocks,
    "Prior sensitivity": checks.generate_sensitivity_blocks,
}
DETAIL_SECTIONS = {
    "Model": details.generate_model_blocks,
    "Diagnostics": details.generate_diagnostics_blocks,
    "All parameters": details.generate_parameter_blocks,
}


@dataclass(frozen=True)
class Section:
    """A heading and its blocks. `model_name` is empty unless it concerns one of several fits."""

    model_name: str
    heading: str
    blocks: list[Block]


def report[Name: LabelLike](fits: Fits[Name], path: PathLike) -> None:
    """Write a self-contained HTML report on one fit, or on several fits and their comparison.

    The report leads with the findings: the comparison and, for each fit, the traits, covariate
    effects, items, posterior predictive checks and prior sensitivity. The code that repeats it, the
    data, the models and their diagnostics follow. It can be viewed offline, and holds no person's
    identifier.

    Parameters
    ----------
    fits : Fit or dict of Fit
        One fit, or several fits of the same observations by name, which `compare` ranks.
    path : str or os.PathLike
        The file to write. An existing file is replaced atomically.

    Examples
    --------
    >>> import stanirt as si
    >>> fit = si.StudentAbility([1, 8, 9, 2, 4, 3, 2, 9, 5, 8], 10).fit(seed=1)
    >>> si.report(fit, "report.html")
    """
    named_fits = cast(dict[LabelLike, ReportedFit], to_named_fits(fits))
    warnings = list(findings.generate_convergence_warnings(named_fits))
    # The checks multiply many small matrices, for which BLAS threads cost more than they save.
    with limit_blas_threads():
        page_sections = _build_sections(named_fits)
    if len(named_fits) > 1:
        title = f"Comparison of {len(named_fits)} models"
    else:
        (fit,) = named_fits.values()
        title = formatting.format_title(fit.spec)
    # Labels come from the user's data. They reach the template as plain text, which Jinja escapes.
    template = jinja2.Template(TEMPLATE_PATH.read_text(), autoescape=True)
    html = template.render(title=title, warnings=warnings, sections=page_sections)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8")


def _build_sections(fits: Mapping[LabelLike, ReportedFit]) -> list[Section]:
    """Return the sections in page order: the results, best fit first, and then the details."""
    sections = []
    ranked_names = list(fits)
    is_comparison = len(fits) > 1
    if is_comparison:
        ranking = compare(cast(Mapping[str, ReportedFit], fits))
        ranked_names = list(ranking.index)
        sections.append(
            Section("", "Comparison", list(findings.generate_comparison_blocks(ranking)))
        )

    def add_fit_sections(
        generators: Mapping[str, Callable[[ReportedFit], Iterator[Block]]],
    ) -> None:
        for name in ranked_names:
            for heading, generate_blocks in generators.items():
                if blocks := list(generate_blocks(fits[name])):
                    sections.append(Section(str(name) if is_comparison else "", heading, blocks))

    add_fit_sections(RESULT_SECTIONS)
    sections.append(Section("", "Code", list(script.generate_code_blocks(fits))))
    # `compare` has verified that all fits have the same observations.
    sections.append(Section("", "Data", list(details.generate_data_blocks(fits[ranked_names[0]]))))
    add_fit_sections(DETAIL_SECTIONS)
    return sections
