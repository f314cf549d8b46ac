"""Construction of the `ModelSpec` of an item model, from response data and a formula."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from stanirt.core.errors import StanirtError
from stanirt.core.formatting import format_value
from stanirt.core.indexing import varies_within
from stanirt.core.labels import LabelLike, to_list
from stanirt.data.item_options import ItemOptions
from stanirt.data.response_data import ResponseData
from stanirt.data.sharing import Sharing
from stanirt.families.base import ItemFamily
from stanirt.families.multi_path import MultiPath
from stanirt.formula.centring import CentredTerms, TermCentring
from stanirt.formula.coding import code_groups, code_terms, read_variables, set_references
from stanirt.formula.expressions import Evaluator, ScalingConstants
from stanirt.formula.model_frame import ModelFrame
from stanirt.formula.parser import extract_column_names, parse_formula
from stanirt.formula.terms import Term
from stanirt.formula.variables import VariableMap
from stanirt.priors.coefficients import has_explicit_prior
from stanirt.priors.resolution import has_default_covariance_prior
from stanirt.priors.user_priors import UserPriors
from stanirt.spec.acquiescence import pool_acquiescence_effects
from stanirt.spec.builder import build_spec, centre_groups
from stanirt.spec.exchangeability import correlate_contrasts
from stanirt.spec.guessing import GuessNodeFilter, build_guessing_term, validate_guessing
from stanirt.spec.identification import validate_distinct_nodes
from stanirt.spec.item_frames import (
    build_all_nodes_frame,
    expand_response_rows,
)
from stanirt.spec.model_spec import ModelSpec
from stanirt.spec.person_groups import assign_trait_roles, find_person_group
from stanirt.spec.response_styles import (
    add_style_levels,
    build_cross_loadings,
    build_loading_term,
    share_acquiescent_effects,
    validate_keying,
)
from stanirt.spec.trait_options import (
    Groups,
    NodeSelection,
    RegressionFormulas,
    get_subpopulation_key,
    parse_regression,
)
from stanirt.spec.traits import TraitTermBuilder


def build_default_formula(options: ItemOptions, sharing: Sharing, has_scales: bool) -> str:
    """Return the formula with an effect for each item and node, and correlated traits."""
    effect_factor = "stage" if sharing.items else "node"
    has_named_traits = options.has_derived_nodes or options.has_cross_loadings
    trait_factor = "trait" if has_scales or sharing.traits or has_named_traits else "node"
    return f"0 + item:{effect_factor} + (0 + {trait_factor} | person)"


def list_used_columns(
    formula: str, regression: RegressionFormulas | None, groups: Groups | None
) -> list[str]:
    """Return the names of the data columns that the model refers to."""
    keys = _list_regression_variables(regression)
    if groups:
        keys.append(get_subpopulation_key(groups))
    names = [name for key in keys for name in extract_column_names(key)]
    return list(dict.fromkeys([*parse_formula(formula).columns, *names]))


def _list_regression_variables(regression: RegressionFormulas | None) -> list[str]:
    products = [product for terms in parse_regression(regression).values() for product in terms]
    return list(dict.fromkeys(key for product in products for key in product))


def build_item_spec(
    presented_data: ResponseData,
    family: ItemFamily,
    formula_text: str,
    *,
    item_parameter_factor: str | None,
    discrimination: NodeSelection,
    regression: RegressionFormulas | None,
    groups: Groups | None,
    reference: Mapping[str, LabelLike] | None,
    user_priors: UserPriors,
) -> ModelSpec:
    """Return the specification of an item model.

    `presented_data` includes the missing responses. An item has one discrimination and DIF effect
    per level of `item_parameter_factor`, or one in total if that is None. The other keywords are
    those of `IRTree`.
    """
    formula = parse_formula(formula_text)
    if formula.response not in (None, "value") or formula.trials:
        raise StanirtError(
            f"The left side of {format_value(formula_text)} must be `value ~`, or omitted."
        )
    response_data = presented_data.drop_missing()
    instrument = response_data.instrument
    validate_keying(instrument)
    if instrument.options.guessing:
        validate_guessing(instrument)
    if instrument.is_multi_path:
        family = MultiPath(instrument.mappings, instrument.path_categories)
    constants: ScalingConstants = {}
    frame, evaluator = expand_response_rows(response_data, family, constants)

    formula_variables = read_variables(formula, evaluator)
    person_variables = _read_person_variables(evaluator, regression, groups, formula_variables)
    for key in person_variables:
        _validate_person_variable(presented_data, key, constants)
    factor_names = filter(None, ("item", "node", item_parameter_factor))
    variables: VariableMap = {name: evaluator.evaluate_factor(name) for name in factor_names}
    variables |= formula_variables | person_variables
    add_style_levels(variables, instrument)
    set_references(variables, reference)

    def build_complete_frame() -> ModelFrame:
        complete = build_all_nodes_frame(presented_data, variables, constants)
        return complete.take(complete.trials > 0)

    centring = TermCentring(
        variables, evaluator, slice(None), lambda: build_complete_frame().variables
    )
    group_specs = centre_groups(code_groups(formula, variables), centring, user_priors)
    cell_variables = instrument.evaluate_cell_variables(variables, constants)
    formula_terms = [
        _drop_absent_cells(term, cell_variables, instrument.has_cell)
        for term in (code_terms(formula.population, variables) if formula.population else ())
    ]
    formula_terms = share_acquiescent_effects(formula_terms, instrument, cell_variables)
    b_terms = centring.centre_terms(formula_terms)
    if instrument.options.guessing:
        guess_filter = GuessNodeFilter(instrument, build_complete_frame())
        b_terms = guess_filter.filter_terms(b_terms)
        group_specs = [
            group for group in map(guess_filter.filter_group, group_specs) if group.terms
        ]
    group_specs = assign_trait_roles(group_specs, presented_data, build_complete_frame)
    person_group = find_person_group(group_specs, response_data)
    validate_distinct_nodes(instrument, b_terms.terms, group_specs, cell_variables)

    other_terms = []
    unit_traits: tuple[int, ...] = ()
    if not isinstance(discrimination, bool):
        discrimination = to_list(discrimination, "discrimination")
    cross_loadings = build_cross_loadings(
        instrument, person_group, cell_variables, bool(discrimination)
    )
    if discrimination or person_variables or cross_loadings:
        builder = TraitTermBuilder(
            person_group, instrument, cell_variables, item_parameter_factor, cross_loadings
        )
        row_persons = response_data.responses.person.codes[frame.observation]
        _, person_rows = np.unique(row_persons, return_index=True)
        person_centring = TermCentring(variables, evaluator, person_rows, lambda: variables)
        mean_terms = builder.build_mean_terms(parse_regression(regression), groups, person_centring)
        b_terms = CentredTerms.concatenate([b_terms, mean_terms])
        if groups:
            # A user's priors refer to the SD of the reference subpopulation.
            has_default_priors = has_default_covariance_prior(
                user_priors, builder.person_group
            ) and not has_explicit_prior(user_priors, mean_terms.terms)
            for term in builder.build_subpopulation_terms(
                groups, person_centring, centre_sd_ratios=has_default_priors
            ):
                other_terms.append(correlate_contrasts(term, variables, user_priors))
        if instrument.options.content_loading:
            is_discriminating = builder.find_discriminating_cells(discrimination)
            is_by_item = bool(cross_loadings[0].weights[is_discriminating].any())
            other_terms.append(build_loading_term(cross_loadings[0], cell_variables, is_by_item))
        if discrimination:
            term, unit_traits = builder.build_discrimination_term(discrimination)
            other_terms.append(term)
    if instrument.options.guessing:
        # The free values that have a prior of their own precede all that are pooled.
        index = len(other_terms) - bool(discrimination)
        other_terms.insert(index, build_guessing_term(instrument, cell_variables))

    spec = build_spec(
        family,
        formula,
        b_terms,
        group_specs,
        replace(frame, variables=variables),
        response_data,
        user_priors,
        constants,
        other_terms=other_terms,
        build_complete_frame=build_complete_frame,
        unit_traits=unit_traits,
        cross_loadings=cross_loadings,
    )
    return pool_acquiescence_effects(spec)


def _read_person_variables(
    evaluator: Evaluator,
    regression: RegressionFormulas | None,
    groups: Groups | None,
    formula_variables: VariableMap,
) -> VariableMap:
    """Evaluate the variables of ``regression=`` and ``groups=``."""
    keys = _list_regression_variables(regression)
    variables = {key: evaluator.evaluate_variable(key) for key in keys}
    if groups:
        key = get_subpopulation_key(groups)
        if key in formula_variables or key in variables:
            raise StanirtError(
                f"groups= already adds the effects of {format_value(groups.by)}. Remove it from "
                "the formula and from regression=."
            )
        variables[key] = evaluator.evaluate_factor(extract_column_names(key)[0])
    return variables


def _validate_person_variable(
    response_data: ResponseData, key: str, constants: ScalingConstants
) -> None:
    """Reject a predictor of a trait that is not constant within each person."""
    responses = response_data.responses
    evaluator = response_data.create_evaluator(responses.record, responses.item.codes, constants)
    varies = varies_within(evaluator.evaluate_variable(key).key, responses.person.codes)
    cells = response_data.instrument.cells
    if varies.any() or any(name in cells for name in extract_column_names(key)):
        person = responses.person.levels[int(np.argmax(varies))]
        raise StanirtError(
            f"{key} predicts a trait, so it must have one value for each person, but it varies "
            f"for person {format_value(person)}. Move it to the formula."
        )


def _drop_absent_cells(term: Term, cell_variables: VariableMap, has_cell: np.ndarray) -> Term:
    """Remove the columns of nodes that an item's tree does not have."""
    if has_cell.all() or any(key not in cell_variables for key in term.variables):
        return term
    matrix = term.build_matrix(cell_variables, len(has_cell))
    return term.select_columns(np.unique(matrix[has_cell].indices))
