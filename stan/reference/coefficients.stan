{# The population coefficients b. The context is a `Coefficients`. #}
{% import "reference/priors.stan" as prior_code %}
{% import "reference/types.stan" as type %}
{% set b = coefficients.variable %}

{% macro data() %}
{% if not coefficients.is_intercept_only %}
int<lower=1> term_count;
{% endif %}
{% if likelihood.has_steps %}
{{ type.indices("item_count, step_count", "term_count") }} step_term; // the element of b
{% if likelihood.is_ragged %}
{{ type.indices("item_count", "step_count") }} item_step_count;
{% endif %}
{% endif %}
{% if coefficients.has_index and guessing %}
{{ type.indices("row_count", "term_count + 1") }} term; // the element of b, or else the last value
{% elif coefficients.has_index %}
{{ type.indices("row_count", "term_count") }} term; // the element of b in each row
{% endif %}
{% if coefficients.matrix_columns == "all" %}
matrix[row_count, term_count] X;
{% elif coefficients.matrix_columns == "some" %}
int<lower=1> covariate_count;
{{ type.indices("covariate_count", "term_count") }} covariate_term;
matrix[row_count, covariate_count] X;
{% endif %}
{% if coefficients.has_offset %}
vector[row_count] eta_offset;
{% endif %}
{% if coefficients.has_basis %}
matrix[term_count, term_count] b_basis; // from centred covariates to those given
{% endif %}
{% if coefficients.prior_variable == "b_prior" %}
matrix[term_count, term_count] b_prior_basis; // to the coefficients that the priors describe
{% endif %}
{% for sets in coefficients.effect_sets %}
int<lower=1> {{ sets.name }}_count, {{ sets.name }}_size;
{{ type.indices(sets.name ~ "_count, " ~ sets.name ~ "_size", "term_count") }} {{ sets.name }}_term;
{{ prior_code.data(sets.mean_prior) }}
{{ prior_code.data(sets.deviation_prior) }}
{% endfor %}
{{ prior_code.data(coefficients.priors, "term_count") }}
{% endmacro %}

{% macro parameters() %}
{% if likelihood.has_cutpoints %}
{% if likelihood.is_ragged %}
vector[item_count] first_cutpoint;
vector<lower=0>[sum(item_step_count) - item_count] cutpoint_increment;
{% else %}
array[item_count] ordered[step_count] cutpoint;
{% endif %}
{% if traits and traits.has_predictors %}
vector[predictor_count] b_person;
{% endif %}
{% else %}
vector[{{ 1 if coefficients.is_intercept_only else "term_count" }}] {{ b }};
{% endif %}
{% endmacro %}

{% macro transformed_parameters() %}
{% if likelihood.has_cutpoints %}
vector[term_count] {{ b }};
{% if likelihood.is_ragged %}
{{ b }}[1 : item_count] = -first_cutpoint;
for (i in 1 : item_count) {
  for (k in 2 : item_step_count[i]) {{ b }}[step_term[i, k]] = {{ b }}[step_term[i, k - 1]] - cutpoint_increment[step_term[i, k] - item_count];
}
{% else %}
for (i in 1 : item_count) {{ b }}[step_term[i]] = -cutpoint[i];
{% endif %}
{% if traits and traits.has_predictors %}
{{ b }}[term_count - predictor_count + 1 : term_count] = b_person;
{% endif %}
{% endif %}
{% if coefficients.has_basis and not coefficients.is_generated %}
vector[term_count] b = b_basis * b_raw;
{% endif %}
{% endmacro %}

{% macro priors() %}
{% if coefficients.prior_variable == "b_prior" %}
vector[term_count] b_prior = b_prior_basis * {{ b }};
{% endif %}
{% for sets in coefficients.effect_sets %}
// The mean of a set of effects has one prior, and the deviations from it have another.
for (s in 1 : {{ sets.name }}_count) {
  vector[{{ sets.name }}_size] effect = {{ b }}[{{ sets.name }}_term[s]];
  {{ prior_code.sample(sets.mean_prior, "mean(effect)") }}
  {{ prior_code.sample(sets.deviation_prior, "effect - mean(effect)") }}
}
{% endfor %}
{{ prior_code.sample(coefficients.priors, coefficients.prior_variable) }}
{% endmacro %}

{% macro declare_reported() %}
{% if coefficients.is_generated and traits.rescales_slopes %}
vector[term_count] b = append_row(head(b_raw, term_count - predictor_count), slope);
{% elif coefficients.is_generated %}
vector[term_count] b = b_raw;
{% endif %}
{% endmacro %}

{% macro uncentre_reported() %}
{% if coefficients.is_generated and coefficients.has_basis %}
b = b_basis * b;
{% endif %}
{% endmacro %}
