"""Generate the sections of a report that document the data, the model and the computation."""

from collections.abc import Iterator
from functools import partial
from itertools import compress

from stanirt import plots
from stanirt.analysis.protocol import FitProtocol
from stanirt.core.formatting import format_list
from stanirt.data.response_data import ResponseData
from stanirt.reports import audit, privacy
from stanirt.reports.blocks import (
    SUMMARY_CAPTION,
    Block,
    build_figure_block,
    build_optional_figure_block,
    build_table_block,
)
from stanirt.spec import formatting

MAX_TREE_DIAGRAMS = 6


def generate_data_blocks(fit: FitProtocol) -> Iterator[Block]:
    spec = fit.spec
    yield Block("text", f"{formatting.format_counts(spec, node_rows=False)}.")
    if isinstance(spec.data, ResponseData):
        for note in audit.list_missing_data_notes(spec.data):
            yield Block("text", note)
        yield build_table_block(
            audit.count_categories(spec.data),
            "The number of responses in each category, before any reverse keying.",
        )
    else:
        yield build_table_block(
            audit.summarise_response(spec), "Descriptive statistics of the response variable."
        )


def generate_model_blocks(fit: FitProtocol) -> Iterator[Block]:
    spec = fit.spec
    if spec.is_tree:
        yield from _generate_tree_blocks(fit)
    else:
        yield build_figure_block(
            plots.plate, fit, caption="The model's parameters and their dependencies."
        )
    yield Block("preformatted", privacy.format_anonymous_spec(spec))


def _generate_tree_blocks(fit: FitProtocol) -> Iterator[Block]:
    spec = fit.spec
    instrument = spec.response_data.instrument
    for index in range(min(len(instrument.trees), MAX_TREE_DIAGRAMS)):
        items = list(compress(instrument.items, instrument.item_tree_indices == index))
        scope = f" of {format_list(items)}" if len(instrument.trees) > 1 else ""
        yield build_optional_figure_block(
            partial(plots.tree, items=items),
            fit,
            caption=f"The decisions that lead to each response category{scope}, after reverse "
            "keying. The traits at a node are in parentheses.",
        )
    caption = "The number of responses that reached each node, and their decisions at that node."
    if spec.is_multi_path:
        caption = "The number of responses whose category has a path through each node."
    yield build_table_block(audit.count_node_decisions(spec), caption)


def generate_diagnostics_blocks(fit: FitProtocol) -> Iterator[Block]:
    table = privacy.anonymise_diagnostics(fit.diagnostics(), fit.spec)
    if table["ok"].all():
        min_ess = table["value"][["ess_bulk", "ess_tail"]].min()
        yield Block(
            "success",
            "The convergence diagnostics passed. The chains agree, there were no divergent "
            "transitions, and every monitored parameter has an effective sample size of at least "
            f"{min_ess:,.0f}. This concerns the computation only; for model fit, see Checks.",
        )
    yield build_table_block(
        table, "Each diagnostic, its limit, and the parameter with the worst value."
    )


def generate_parameter_blocks(fit: FitProtocol) -> Iterator[Block]:
    summary = privacy.drop_person_coefficients(fit.summary(), fit.spec)
    summary = summary.drop(columns=["mcse_mean", "mcse_sd"])
    if not summary["prior_only"].any():
        summary = summary.drop(columns="prior_only")
    if len(summary):
        caption = f"{formatting.format_effect_scale(fit.spec)} {SUMMARY_CAPTION}"
        yield build_table_block(summary, caption)
