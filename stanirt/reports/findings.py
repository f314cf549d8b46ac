"""Generate the sections of a report that state its results."""

from collections.abc import Iterator, Mapping

import pandas as pd

from stanirt import plots
from stanirt.analysis.inference.covariate_grid import collect_covariates
from stanirt.analysis.summary import diagnostics
from stanirt.analysis.tables.regression_effects import find_covariate_columns, list_term_covariates
from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_count, format_list
from stanirt.core.labels import LabelLike
from stanirt.data.response_data import ResponseData
from stanirt.formula.parser import quote_name
from stanirt.formula.variables import Factor
from stanirt.reports import privacy
from stanirt.reports.blocks import (
    SUMMARY_CAPTION,
    Block,
    build_figure_block,
    build_optional_figure_block,
    build_table_block,
)
from stanirt.reports.protocol import ReportedFit
from stanirt.spec.model_spec import ModelSpec

# A smaller elpd difference is negligible, whatever its standard error.
MIN_ELPD_DIFFERENCE = 4
MAX_LISTED_EFFECTS = 8
MAX_PLOTTED_EFFECTS = 60
MAX_PLOTTED_TRAITS = 12
MAX_ITEM_PANELS = 60
MAX_CONDITIONAL_PLOTS = 6


def generate_convergence_warnings(fits: Mapping[LabelLike, ReportedFit]) -> Iterator[Block]:
    """Yield a warning for each fit whose diagnostics failed, to precede all results."""
    for name, fit in fits.items():
        table = privacy.anonymise_diagnostics(fit.diagnostics(), fit.spec)
        if problems := diagnostics.list_problems(table):
            subject = f"the results of {name}" if len(fits) > 1 else "these results"
            yield Block("warning", " ".join([f"Do not rely on {subject} yet.", *problems]))


def generate_comparison_blocks(ranking: pd.DataFrame) -> Iterator[Block]:
    best_name, second_name = ranking.index[:2]
    difference = -ranking["elpd_diff"].iloc[1]
    standard_error = ranking["se_diff"].iloc[1]
    is_decisive = difference > max(2 * standard_error, MIN_ELPD_DIFFERENCE)
    conclusion = "a clear difference" if is_decisive else "too small to prefer either model"
    yield Block(
        "text",
        f"{best_name} predicts held-out responses best. Its expected log predictive density (elpd) "
        f"exceeds that of {second_name} by {abs(difference):,.1f} with a standard error of "
        f"{standard_error:,.1f}, which is {conclusion}.",
    )
    if ranking["n_unreliable"].any():
        yield Block(
            "text",
            "The column n_unreliable counts the responses whose leave-one-out estimate is "
            "unreliable, because their Pareto k is high.",
        )
    yield build_table_block(
        ranking.drop(columns="dse"),
        "Leave-one-out cross-validation by response. A higher elpd is better.",
    )
    yield build_figure_block(
        plots.comparison, ranking, caption="Each model's elpd difference from the best model."
    )


def generate_trait_blocks(fit: ReportedFit) -> Iterator[Block]:
    spec = fit.spec
    if not isinstance(spec.data, ResponseData) or spec.person_group is None:
        return
    reliability = fit.reliability()
    if len(reliability.dropna()) > 1:
        extremes = [
            f"{reliability[name]:.2f} ({name})"
            for name in (reliability.idxmin(), reliability.idxmax())
        ]
        yield Block("text", f"The traits' reliabilities range from {' to '.join(extremes)}.")
    elif reliability.notna().any():
        yield Block("text", f"The trait's reliability is {reliability.max():.2f}.")
    for message in diagnostics.list_model_warnings(fit.posterior):
        yield Block("warning", message)

    is_residual = bool(spec.trait_groups) or any(term.traits for term in spec.population)
    sds = [
        fit.correlations(total=is_residual, statistic=name).iloc[:, 0]
        for name in ("mean", "lower", "upper")
    ]
    qualifier = ", including the part that covariates and groups explain" if is_residual else ""
    yield build_table_block(
        pd.concat([*sds, reliability], axis=1, keys=["SD", "lower", "upper", "reliability"]),
        f"Each trait's SD with its 95% interval{qualifier}. Reliability is the proportion of the "
        "variance that the persons' scores account for.",
    )
    correlation_caption = f"Correlations of the traits{qualifier}."
    if len(reliability) > MAX_PLOTTED_TRAITS:
        yield build_table_block(
            fit.correlations(total=is_residual).iloc[:, 1:], correlation_caption
        )
    elif len(reliability) > 1:
        yield build_figure_block(
            plots.correlations, fit, total=is_residual, caption=correlation_caption
        )
    yield build_optional_figure_block(
        plots.information,
        fit,
        caption="Test information. Each trait is measured most precisely where its curve is "
        "highest.",
    )
    try:
        score_table = fit.score_table()
    except StanirtError as error:
        yield Block("text", f"Not shown: {error}")
    else:
        yield build_table_block(
            score_table,
            "The trait of a person with each sum score, after reverse keying, and the probability "
            f"of that score. {SUMMARY_CAPTION}",
        )


def generate_ability_blocks(fit: ReportedFit) -> Iterator[Block]:
    if not fit.spec.pooling:
        return
    abilities = fit.ability()
    proportions = abilities["score"] / abilities["trials"]
    yield Block(
        "text",
        f"The observed proportions correct range from {proportions.min():.2f} to "
        f"{proportions.max():.2f}, and the estimated abilities from {abilities['mean'].min():.2f} "
        f"to {abilities['mean'].max():.2f}.",
    )
    yield build_figure_block(
        plots.abilities,
        fit,
        caption="The ability of a student with each score. The distance from the diagonal is the "
        "shrinkage.",
    )
    abilities_by_score = abilities.groupby(["trials", "score"])
    table = abilities_by_score.mean()
    caption = "The probability of a correct response, for a student with each score."
    if fit.spec.has_student_predictors:
        table = abilities_by_score["mean"].agg(["mean", "min", "max"])
        caption = (
            "The mean and range of the estimated probabilities of a correct response, among the "
            "students with each score. These differ by their covariates and groups."
        )
    yield build_table_block(table.assign(students=abilities_by_score.size()), caption)


def generate_covariate_blocks(fit: ReportedFit) -> Iterator[Block]:
    if not find_covariate_columns(fit.spec).any():
        return
    effects = fit.regression_effects()
    standardised = fit.regression_effects(standardised=True)
    yield Block("text", _describe_effects(standardised))
    if len(effects) <= MAX_PLOTTED_EFFECTS:
        yield build_figure_block(
            plots.coefficients,
            fit,
            standardised=True,
            caption="Standardised effects, per SD of a numeric covariate or per contrast of a "
            "factor. They are in SDs of the outcome, unless that is a logit or a log rate.",
        )
    yield build_table_block(effects, f"The effects in the covariates' own units. {SUMMARY_CAPTION}")
    # A conditional effect would be that of one person, whom its title would name.
    if not privacy.has_person_coefficients(fit.spec):
        for name in _list_plotted_covariates(fit.spec)[:MAX_CONDITIONAL_PLOTS]:
            yield build_optional_figure_block(
                plots.conditional_effects,
                fit,
                name,
                caption=f"The conditional effect of {name}, with 95% intervals.",
            )


def _list_plotted_covariates(spec: ModelSpec) -> list[str]:
    """Return the covariates of each term, without those that an interaction's plot contains."""
    covariates = collect_covariates(spec)
    names_by_set: dict[frozenset[str], list[str]] = {}
    for term in spec.get_terms("b"):
        names = [name for name in list_term_covariates(spec, term) if name in covariates]
        # The first name is on the horizontal axis, which suits a numeric covariate.
        names.sort(key=lambda name: isinstance(covariates[name], Factor))
        if names:
            names_by_set.setdefault(frozenset(names), names)
    return [
        ":".join(map(quote_name, names))
        for name_set, names in names_by_set.items()
        if not any(name_set < other_set for other_set in names_by_set)
    ]


def _describe_effects(effects: pd.DataFrame) -> str:
    """List the largest standardised effects whose intervals exclude 0."""
    selected = effects[effects["excludes_zero"]].sort_values("mean", key=abs, ascending=False)
    text = (
        f"The 95% interval excludes 0 for {len(selected)} of "
        f"{format_count(len(effects), 'standardised effect')}"
    )
    descriptions = [
        f"{term} on {outcome}, {row['mean']:.2f} [{row['lower']:.2f}, {row['upper']:.2f}]"
        for (outcome, term), row in selected.head(MAX_LISTED_EFFECTS).iterrows()
    ]
    if not descriptions:
        return f"{text}."
    separator = ". The largest are " if len(selected) > len(descriptions) else ": "
    return f"{text}{separator}{'; '.join(descriptions)}."


def generate_variance_blocks(fit: ReportedFit) -> Iterator[Block]:
    """Yield the SDs and correlations of a model without latent traits."""
    spec = fit.spec
    if isinstance(spec.data, ResponseData) and spec.person_group:
        return
    for message in diagnostics.list_model_warnings(fit.posterior):
        yield Block("warning", message)
    sd_names = [f"sd_{group.name}" for group in spec.groups]
    if spec.priors.sigma:
        sd_names.append("sigma")
    if not sd_names:
        return
    if not spec.pooling or len(sd_names) > 1:
        yield build_figure_block(
            plots.coefficients, fit, sd_names, caption="The SD of each source of variation."
        )
    correlation_names = [f"cor_{group.name}" for group in spec.groups if group.has_correlations]
    yield build_table_block(
        fit.summary([*sd_names, *correlation_names]).iloc[:, :4],
        f"SDs and correlations, on the {spec.family.link_scale} scale. {SUMMARY_CAPTION}",
    )


def generate_item_blocks(fit: ReportedFit) -> Iterator[Block]:
    spec = fit.spec
    if not isinstance(spec.data, ResponseData):
        return
    if spec.get_terms("dif"):
        yield from _generate_dif_blocks(fit.dif())
    outcome = "a 1 at a node" if spec.is_tree else "the higher response at a step"
    equation = "intercept + discrimination × trait, and a discrimination that is not listed is 1"
    if spec.cross_loadings:
        equation = "its intercept plus loading × trait for each trait in the next table"
    if spec.get_terms("guessing"):
        equation += (
            ". A person who does not know the answer guesses it with the probability guessing"
        )
    yield build_table_block(
        fit.item_parameters(),
        f"Posterior means of the item parameters, after reverse keying. The logit of {outcome} is "
        f"{equation}.",
    )
    if spec.cross_loadings:
        yield build_table_block(
            fit.loadings(), f"The change in each logit per unit of a trait. {SUMMARY_CAPTION}"
        )
    yield build_figure_block(
        plots.items,
        fit,
        caption=f"Item intercepts: the logit of {outcome}, for a typical person.",
    )
    items = spec.data.instrument.items
    if spec.person_group:
        caption = "The probability of each response category along the item's main trait."
        if len(items) > MAX_ITEM_PANELS:
            caption += f" The first {MAX_ITEM_PANELS} of {len(items):,} items are shown."
        yield build_optional_figure_block(
            plots.item_curves, fit, items[:MAX_ITEM_PANELS], caption=caption
        )
    if spec.is_tree:
        yield build_table_block(
            fit.node_effects("probability").drop(columns="prior_only"),
            "The probability of a 1 at each node, for a typical person and item.",
        )


def _generate_dif_blocks(dif: pd.DataFrame) -> Iterator[Block]:
    selected = dif[dif["excludes_zero"]]
    text = (
        f"The 95% interval excludes 0 for {len(selected)} of {format_count(len(dif), 'effect')} "
        "of differential item functioning (DIF)"
    )
    if selected.empty:
        yield Block("text", f"{text}.")
        return
    yield Block("text", f"{text}, in {format_list(selected.index.unique('item'))}.")
    yield build_table_block(
        selected.iloc[:, :4],
        "These DIF effects: the logit minus that of the reference group at the same trait value.",
    )
