"""Translation of a `ModelSpec` into the formulas, priors and data of a brms model.

If R codes the terms as stanirt does, the formula refers to them by name, and the output has brms's
parameter names. Otherwise each coefficient has a numeric column, and the script renames its draws
to the names of `Fit.summary`.
"""

from dataclasses import replace

import numpy as np

from stanirt.core.errors import StanirtError
from stanirt.formula.terms import GroupSpec, Term, get_column_labels
from stanirt.formula.variables import get_factor
from stanirt.posterior.identifiers import format_parameter_name
from stanirt.posterior.posterior import find_discrimination_traits
from stanirt.priors.coefficients import CommonLevel
from stanirt.priors.distributions import Prior
from stanirt.priors.resolution import find_centred_priors
from stanirt.r.expressions import (
    BASE_PART,
    LINEAR_PART,
    PART_BY_ROLE,
    TRAIT_PART,
    format_draw_selection,
    format_elements,
    format_names,
    format_term_draws,
)
from stanirt.r.formulas import FormulaBuilder
from stanirt.r.identifiers import format_string_vector
from stanirt.r.priors import PriorBuilder
from stanirt.r.transforms import (
    format_coefficient_transform,
    format_covariance_transform,
    format_dif_linking,
    format_reference_sd_transform,
    format_unit_transform,
)
from stanirt.spec.model_spec import ModelSpec

MAX_DESIGN_ENTRIES = 50_000_000
STAN_HINT = "To fit it from R, run the code and data of model.to_stan() with cmdstanr"


class BrmsModel:
    """The brms equivalent of a model.

    Attributes
    ----------
    formulas
        The arguments of ``bf``: the response's formula, then those of the parts and of sigma.
    family_call
        The R expression for the family.
    is_nonlinear, is_centred
        The ``nl`` and ``center`` arguments of ``bf``.
    derived_draws
        Pairs of R expressions: stanirt's names for some parameters, and their matrix of draws.
    transforms
        R statements that then modify the renamed draws.
    """

    def __init__(self, spec: ModelSpec) -> None:
        _validate_structure(spec)
        _validate_design_size(spec)
        self.spec = spec
        self.formula_builder = FormulaBuilder(spec)
        self.prior_builder = PriorBuilder()
        self.derived_draws: list[tuple[str, str]] = []
        self.transforms: list[str] = []
        self.is_centred = False
        self.is_nonlinear = (
            spec.has_trait_multipliers or spec.family.is_ordinal or bool(spec.get_terms("dif"))
        )
        self.family_call = f'brmsfamily("{spec.family.brms_name}")'
        self._terms_by_part: dict[str, list[str]] = {}

        response = self._add_response()
        self._add_predictor()
        self.formulas = self._format_formulas(response)
        if spec.priors.sigma:
            self._add_sigma(spec.priors.sigma)

    def _add_response(self) -> str:
        """Add the response columns, and return the left-hand side of the formula."""
        spec = self.spec
        columns = self.formula_builder.columns
        if spec.family.is_ordinal:
            columns["response"] = spec.response_data.responses.category + 1
            step_counts = (spec.response_data.instrument.threshold_indices >= 0).sum(axis=0)
            if not np.ptp(step_counts):
                return f"response | thres({step_counts[0]}, gr = itemnumber)"
            columns["stepcount"] = step_counts[spec.response_data.responses.item.codes]
            return "response | thres(stepcount, gr = itemnumber)"
        columns["response"] = spec.frame.outcome
        if spec.family.has_trials:
            columns["ntrials"] = spec.frame.trials
            return "response | trials(ntrials)"
        return "response"

    def _add_predictor(self) -> None:
        spec = self.spec
        if len(spec.find_scaled_terms()[0]):
            raise _build_unsupported_error(
                "regression= or groups= gives a mean to a latent trait that has discriminations "
                "and unit variance. Omit the covariates or the discriminations"
            )
        base_part = BASE_PART if self.is_nonlinear else LINEAR_PART
        prior_offset = self._add_b_terms(base_part)
        if spec.offset:
            offset = self.formula_builder.add_variable(spec.offset)
            self._terms_by_part.setdefault(base_part, ["0"]).append(f"offset({offset})")

        trait_sd_names: list[str] = []
        for group in spec.groups:
            if self.is_nonlinear and group is spec.person_group:
                trait_sd_names = self._add_group(group, TRAIT_PART)
            else:
                self._add_group(group, self._select_group_part(group, base_part))
        for group in spec.trait_groups:
            self.transforms += format_unit_transform(spec, group, trait_sd_names)

        for term in spec.population:
            if term.parameter == "b":
                continue
            if term.role == "discrimination":
                self._add_discriminations(term, trait_sd_names)
            else:
                self._add_group_differences(term, spec.priors.b[prior_offset])
            prior_offset += term.free_count
        self.transforms += format_reference_sd_transform(spec)
        if spec.dif_structure:
            self.transforms += format_dif_linking(spec, spec.dif_structure)

    def _select_group_part(self, group: GroupSpec, base_part: str) -> str:
        """Return the part of a group other than the persons. Discriminations multiply a trait's."""
        if group.trait_loadings is None or not self.spec.get_terms("discrimination"):
            return base_part
        if not group.is_trait_column.all() or self.spec.get_terms("sd_ratio"):
            raise _build_unsupported_error(
                f"discrimination= multiplies effects of {group.name!r}, which also has effects on "
                "items or is combined with the SD ratios of groups=. Omit one of these"
            )
        return TRAIT_PART

    def _add_b_terms(self, part: str) -> int:
        """Add the thresholds and coefficients in ``b``, and return their count."""
        priors = self.spec.priors
        terms = self.spec.get_terms("b")
        threshold_count = 0
        if self.spec.family.is_ordinal:
            threshold_term, *terms = terms
            threshold_count = threshold_term.free_count
            self._add_thresholds(threshold_term, priors.b[:threshold_count])
        if not terms:
            return threshold_count
        total_count = threshold_count + len(get_column_labels(terms))
        self._add_coefficients(terms, slice(threshold_count, total_count), part)
        return total_count

    def _add_thresholds(self, term: Term, priors: tuple[Prior, ...]) -> None:
        """Add ordinal thresholds. brms subtracts them from the predictor, so they equal ``-b``."""
        instrument = self.spec.response_data.instrument
        item_count = len(instrument.items)
        steps, items = np.nonzero(instrument.threshold_indices >= 0)
        # ``b`` is ordered by step, and brms's vector of all thresholds by item.
        merged_indices = np.argsort(np.argsort(items, kind="stable"))
        levels = self._get_common_levels(slice(0, len(priors)))
        if len(set(priors)) > 1:
            raise _build_unsupported_error(
                "all thresholds must have the same prior. "
                'Set one, as in priors={"b": "normal(0, 3)"}'
            )
        if levels:
            self.prior_builder.remove_threshold_prior()
            # A step that few items have has no common level.
            level_columns = np.concatenate([level.columns for level in levels])
            if len(other_indices := np.delete(merged_indices, level_columns)):
                vector = format_elements("-merged_Intercept", other_indices)
                self.prior_builder.add_target_increment(vector, priors[0])
        else:
            *shape, location, scale = priors[0].parameters
            negated_location = 0.0 - location  # Unary minus would print 0 as "-0".
            negated_prior = replace(priors[0], parameters=(*shape, negated_location, scale))
            self.prior_builder.add_prior(negated_prior, "Intercept")
        for level in levels:
            vector = format_elements("-merged_Intercept", merged_indices[level.columns])
            self.prior_builder.add_common_level(vector, level.prior, priors[0])

        builder = self.formula_builder
        item = get_factor(self.spec.frame.variables, "item")
        builder.columns["itemnumber"] = item.codes[builder.rows] + 1
        builder.factor_levels["itemnumber"] = [str(index + 1) for index in range(item_count)]

        brms_names = [
            f"b_Intercept[{item_index + 1},{step_index + 1}]"
            for item_index, step_index in zip(items, steps, strict=True)
        ]
        negated_draws = f"-draws[, {format_string_vector(brms_names)}]"
        self._add_derived_draws(format_names("b", term.columns), negated_draws)

    def _add_coefficients(self, terms: list[Term], columns: slice, part: str) -> None:
        """Add the terms whose coefficients are ``b[columns]``."""
        priors = self.spec.priors.b[columns]
        has_intercept = not terms[0].variables
        slope_priors = priors[1:] if has_intercept else priors
        has_centred_prior = find_centred_priors(self.spec.priors, self.spec.coefficient_basis)[
            columns
        ]
        is_centred = has_intercept and has_centred_prior[0]
        matches_brms_centring = not has_centred_prior[1:].any() and (
            not has_centred_prior[0] or (has_intercept and priors[0].distribution == "student_t")
        )
        # In brms a flat prior is the absence of a prior, so it cannot override its class's prior.
        has_class_priors = len(set(slope_priors)) <= 1 and (
            bool(priors[0].parameters) or len(set(priors)) == 1
        )
        written_terms = [term.uncentred or term for term in terms]
        can_use_names = (
            part == LINEAR_PART
            and has_class_priors
            and matches_brms_centring
            and not self._get_common_levels(columns)
            and all(term.role == "base" for term in terms)
            and self.formula_builder.matches_r_coding(written_terms)
        )
        if not can_use_names:
            self._add_numbered_coefficients(terms, columns, part)
            return

        self._terms_by_part[part] = [self.formula_builder.add_named_terms(written_terms)]
        self.is_centred = bool(is_centred)
        if slope_priors:
            self.prior_builder.add_prior(slope_priors[0], "b")
        if is_centred:
            self.prior_builder.add_prior(priors[0], "Intercept")
        elif has_intercept:
            self.prior_builder.add_prior(priors[0], "b", coef="Intercept")

    def _get_common_levels(self, columns: slice) -> list[CommonLevel]:
        levels = self.spec.priors.common_levels
        return [level for level in levels if columns.start <= level.columns[0] < columns.stop]

    def _add_numbered_coefficients(self, terms: list[Term], columns: slice, part: str) -> None:
        names = self._add_numeric_terms(terms, part)
        vector = f"b_{part}" if part else "b"
        priors = self.spec.priors.b[columns]
        centring = self.spec.priors.centring[columns, columns]
        has_common_level = np.zeros(len(priors), dtype=bool)
        for level in self._get_common_levels(columns):
            indices = level.columns - columns.start
            has_common_level[indices] = True
            elements = format_elements(vector, indices)
            self.prior_builder.add_common_level(elements, level.prior, priors[indices[0]])
        for index, (name, prior) in enumerate(zip(names, priors, strict=True)):
            if has_common_level[index] or prior.distribution == "flat":
                continue
            weights = centring[[index]]
            if not weights.nnz:
                self.prior_builder.add_prior(prior, "b", coef=name, nlpar=part)
                continue
            # The prior applies to an element of b + centring @ b.
            summands = [f"{vector}[{index + 1}]"]
            for other_index, weight in zip(weights.indices, weights.data, strict=True):
                summands.append(f"{float(weight)!r} * {vector}[{other_index + 1}]")
            self.prior_builder.add_target_increment(" + ".join(summands), prior)
        brms_names = [f"{vector}_{name}" for name in names]
        self._rename_draws(brms_names, format_names("b", get_column_labels(terms)))
        self.transforms += format_coefficient_transform(self.spec)

    def _add_group(self, group: GroupSpec, part: str) -> list[str]:
        """Add a grouping factor's effects. Return brms's names for the SDs of numbered columns."""
        factor = self.formula_builder.add_variable(group.variable_key)
        part_terms = self._terms_by_part.setdefault(part, ["0"])
        has_correlations = max(group.block_sizes) > 1
        if has_correlations:
            self.prior_builder.add_prior(self.spec.priors.cor[group.name], "cor", group=factor)

        sd_priors = self.spec.priors.sd[group.name]
        sd_prior = sd_priors[0]
        has_class_prior = (
            len(set(sd_priors)) == 1 and sd_prior.parameters and not sd_prior.on_precision
        )
        is_one_block = len(group.block_sizes) == 1
        can_use_names = (
            part == LINEAR_PART
            and has_class_prior
            and group.basis is None
            and (is_one_block or not has_correlations)
            and self.formula_builder.matches_r_coding(group.terms)
        )
        if not can_use_names:
            return self._add_numbered_group(group, factor, part)

        terms = self.formula_builder.add_named_terms(group.terms)
        operator = "|" if is_one_block else "||"
        part_terms.append(f"({terms} {operator} {factor})")
        self.prior_builder.add_prior(sd_prior, "sd", group=factor)
        return []

    def _add_numbered_group(self, group: GroupSpec, factor: str, part: str) -> list[str]:
        columns = self.formula_builder.add_numeric_columns(group.terms, "z")
        effect_names = [f"{part}_{column}" if part else column for column in columns]
        offset = 0
        for block_size in group.block_sizes:
            block = range(offset, offset + block_size)
            terms = " + ".join(columns[index] for index in block)
            self._terms_by_part[part].append(f"(0 + {terms} | {factor})")
            pairs = [(i, j) for j in block for i in block if i < j]
            self._rename_draws(
                [f"cor_{factor}__{effect_names[i]}__{effect_names[j]}" for i, j in pairs],
                [
                    format_parameter_name(f"cor_{group.name}", (group.columns[i], group.columns[j]))
                    for i, j in pairs
                ],
            )
            offset += block_size

        for column, prior in zip(columns, self.spec.priors.sd[group.name], strict=True):
            self.prior_builder.add_prior(prior, "sd", group=factor, coef=column, nlpar=part)
        sd_names = [f"sd_{factor}__{effect_name}" for effect_name in effect_names]
        # The SD of a unit-variance trait is reported as a factor of its discriminations.
        unit_traits = self.spec.unit_traits if group is self.spec.person_group else ()
        reported = [index for index in range(len(columns)) if index not in unit_traits]
        self._rename_draws(
            [sd_names[index] for index in reported],
            format_names(f"sd_{group.name}", [group.columns[index] for index in reported]),
        )
        self.transforms += format_covariance_transform(group)
        return sd_names

    def _add_group_differences(self, term: Term, prior: Prior) -> None:
        """Add DIF effects or SD ratios."""
        part = PART_BY_ROLE[term.role]
        columns = self._add_numeric_terms([term], part)
        for column in columns:
            self.prior_builder.add_prior(prior, "b", coef=column, nlpar=part)
        draws = format_term_draws(term, columns)
        self._add_derived_draws(format_names(term.parameter, term.columns), draws)

    def _add_discriminations(self, term: Term, trait_sd_names: list[str]) -> None:
        """Add discriminations: ``exp`` of sum-to-zero coefficients, times their trait's SD."""
        part = PART_BY_ROLE[term.role]
        columns = self._add_numeric_terms([term], part)
        sd_prior = self.spec.priors.sd[term.parameter][0]
        self.prior_builder.add_hierarchical_prior(part, "slope_sd", sd_prior)
        self._rename_draws(["slope_sd"], ["sd_discrimination"])
        sd_names = [trait_sd_names[trait] for trait in find_discrimination_traits(self.spec)]
        draws = f"{format_term_draws(term, columns)} * draws[, {format_string_vector(sd_names)}]"
        self._add_derived_draws(format_names(term.parameter, term.columns), draws)

    def _add_sigma(self, prior: Prior) -> None:
        if not self.spec.sigma_by:
            self.prior_builder.add_prior(prior, "sigma")
            return
        if prior.distribution == "flat":
            raise _build_unsupported_error(
                "with sigma_by=, the prior for sigma must not be flat. "
                'Set a proper one, as in priors={"sigma": "normal(0, 1)"}'
            )
        factor = self.formula_builder.add_variable(self.spec.sigma_by)
        self.formulas.append(f"sigma ~ 0 + {factor}")
        self.family_call = f'brmsfamily("{self.spec.family.brms_name}", link_sigma = "identity")'
        self.prior_builder.add_prior(prior, "b", dpar="sigma")

    def _format_formulas(self, response: str) -> list[str]:
        sums = {part: " + ".join(terms) for part, terms in self._terms_by_part.items()}
        if not self.is_nonlinear:
            return [f"{response} ~ {sums[LINEAR_PART]}"]
        multipliers = [f"exp({part})" for part in ("logslope", "logspread") if part in sums]
        predictor = " * ".join([*multipliers, TRAIT_PART])
        if BASE_PART in sums:
            predictor = f"{BASE_PART} + {predictor}"
        part_formulas = [f"{part} ~ {terms}" for part, terms in sums.items()]
        return [f"{response} ~ {predictor}", *part_formulas]

    def _add_numeric_terms(self, terms: list[Term], part: str) -> list[str]:
        columns = self.formula_builder.add_numeric_columns(terms, "x")
        self._terms_by_part.setdefault(part, ["0"]).extend(columns)
        return columns

    def _rename_draws(self, brms_names: list[str], names: list[str]) -> None:
        if names:
            self._add_derived_draws(names, format_draw_selection(brms_names))

    def _add_derived_draws(self, names: list[str], expression: str) -> None:
        self.derived_draws.append((format_string_vector(names), expression))


def _build_unsupported_error(reason: str) -> StanirtError:
    return StanirtError(f"This model has no equivalent in brms: {reason}.")


def _validate_structure(spec: ModelSpec) -> None:
    if spec.is_multi_path:
        raise _build_unsupported_error(
            "several paths lead to one category, as with guessing= or "
            'acquiescence="mixture", and no family of brms sums over paths. ' + STAN_HINT
        )
    if spec.cross_loadings:
        raise StanirtError(
            "write_r cannot state this model in brms: its script gives each response or node one "
            'latent trait, but content_loading=, acquiescence="shift" and styles= add others. '
            f"{STAN_HINT}."
        )


def _validate_design_size(spec: ModelSpec) -> None:
    entry_count = len(spec.frame) * sum(term.free_count for term in spec.population)
    if entry_count > MAX_DESIGN_ENTRIES:
        raise _build_unsupported_error(
            f"its dense design matrix would have {entry_count:,} entries, and the limit is "
            f"{MAX_DESIGN_ENTRIES:,}. Build the model from a subset of the data"
        )
