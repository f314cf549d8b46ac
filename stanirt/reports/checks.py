"""Generate the sections of a report that check the model against the data and its priors."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from stanirt.analysis.prediction.checks import CheckRunner, choose_replicate_count
from stanirt.analysis.protocol import CheckName
from stanirt.core.errors import StanirtError
from stanirt.data.response_data import ResponseData
from stanirt.plots.predictive import draw_check_table, draw_score_tables
from stanirt.reports import privacy
from stanirt.reports.blocks import Block, build_figure_block, build_table_block
from stanirt.reports.protocol import ReportedFit

MAX_LISTED_FLAGS = 6
MAX_SCORE_FIGURES = 10
# The time of the check of pairs is quadratic in the number of items.
MAX_PAIRED_ITEMS = 100


@dataclass(frozen=True)
class CheckText:
    """The name of a check's statistics, and a sentence on what a flag means."""

    statistics: str
    meaning: str


CHECK_TEXTS: dict[CheckName, CheckText] = {
    "items": CheckText(
        "Item-rest correlations",
        "A flagged item is more or less related to its scale than the model predicts. Check its "
        "keying, or estimate discriminations. If many are flagged, try another tree or model.",
    ),
    "categories": CheckText(
        "Category counts",
        "A flagged category is chosen more or less often than the model predicts. The item may "
        "need its own parameters at each node, or another tree.",
    ),
    "pairs": CheckText(
        "Residual correlations of item pairs",
        "A flagged pair is more or less related than the traits explain, as from similar wording "
        "or a missing trait. Model the pair as a testlet, or remove one of its items.",
    ),
    "persons": CheckText(
        "Persons' deviances",
        "A flagged person has a response pattern that the model does not expect, as from careless "
        'responding. fit.check("persons") identifies them.',
    ),
    "scores": CheckText(
        "Frequencies of the sum scores",
        "A flagged score is more or less frequent than the model predicts, as when the trait is "
        "not normally distributed or scores accumulate at an end of the scale.",
    ),
    "moments": CheckText(
        "Moments of the response",
        "A flagged moment differs from that of the replicated data. Too much variance calls for "
        "another family, or for a group term.",
    ),
}
VERDICT_TEXTS = {
    "prior-data conflict": "A prior-data conflict means that the prior and the data both inform "
    "the parameter, and may favour different values. If a conclusion depends on it, refit with a "
    "wider prior and compare.",
    "weak likelihood": "A weak likelihood means that the data says little about the parameter, so "
    "its estimate mainly reflects the prior.",
}


def generate_check_blocks(fit: ReportedFit) -> Iterator[Block]:
    check_names: list[CheckName] = ["moments", "scores"] if fit.spec.pooling else ["moments"]
    if isinstance(fit.spec.data, ResponseData):
        check_names = ["items", "categories", "pairs", "persons", "scores"]
        if len(fit.spec.data.instrument.items) > MAX_PAIRED_ITEMS:
            check_names.remove("pairs")
    yield Block(
        "text",
        "Each check compares statistics of the data with those of data replicated from the model. "
        "Under a correct model, a check has any flag with a probability of at most about 5%.",
    )
    posterior = fit.posterior.thin_draws(choose_replicate_count(fit.spec))
    runner = CheckRunner(posterior, posterior.seed)
    for name in check_names:
        try:
            table = runner.run_check(name)
        except StanirtError as error:
            yield Block("text", f"{CHECK_TEXTS[name].statistics} are not shown: {error}")
            continue
        if len(table):
            yield _describe_flags(name, table)
            yield from _generate_details(name, table)


def generate_sensitivity_blocks(fit: ReportedFit) -> Iterator[Block]:
    try:
        table = privacy.drop_person_coefficients(fit.prior_sensitivity(), fit.spec)
    except StanirtError as error:
        yield Block("text", f"Not shown: {error}")
        return
    if table.empty:
        return
    flagged = table[table["flagged"]].sort_values("prior", ascending=False)
    yield Block(
        "warning" if len(flagged) else "success",
        f"Parameters that respond to a slightly stronger or weaker prior: {len(flagged):,} of "
        f"{len(table):,}.",
    )
    for verdict in flagged["verdict"].unique():
        yield Block("text", VERDICT_TEXTS[verdict])
    if len(flagged):
        yield build_table_block(
            flagged.drop(columns="flagged"),
            "Their sensitivity to power-scaling the prior and the likelihood.",
        )


def _describe_flags(name: CheckName, table: pd.DataFrame) -> Block:
    flagged = table[table["flagged"]]
    text = f"{CHECK_TEXTS[name].statistics}: {len(flagged):,} of {len(table):,} flagged"
    if len(flagged) and name != "persons":
        labels = [
            " / ".join(map(str, label)) if isinstance(label, tuple) else str(label)
            for label in flagged.index[:MAX_LISTED_FLAGS]
        ]
        suffix = ", ..." if len(flagged) > len(labels) else ""
        text += f" ({', '.join(labels)}{suffix})"
    return Block("warning" if len(flagged) else "success", f"{text}. {CHECK_TEXTS[name].meaning}")


def _generate_details(name: CheckName, table: pd.DataFrame) -> Iterator[Block]:
    """Yield the figures or tables of a check. That of the persons has none, since it names them."""
    caption = f"{CHECK_TEXTS[name].statistics}, observed and replicated."
    if name == "moments":
        yield build_table_block(table, caption)
    elif name == "items":
        yield build_figure_block(draw_check_table, table, name, caption=caption)
    elif name == "scores":
        for scale in _select_scales(table):
            yield build_figure_block(draw_score_tables, {"": table}, scale, caption=caption)
    elif name != "persons" and table["flagged"].any():
        yield build_table_block(table[table["flagged"]].iloc[:, :4], "The flagged statistics.")


def _select_scales(table: pd.DataFrame) -> list[object]:
    """Return the scales with a flagged score, or else None, which selects the first."""
    if table.index.nlevels == 1 or not table["flagged"].any():
        return [None]
    return list(table[table["flagged"]].index.unique("scale")[:MAX_SCORE_FIGURES])
