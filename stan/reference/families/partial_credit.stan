{% import "reference/cross_loadings.stan" as cross_code with context %}
{% import "reference/loops.stan" as loop_code %}
{% set b = coefficients.variable %}
{% set has_locals = likelihood.is_ragged or cross %}

{% macro functions() %}
// step_logit[k] is the log odds of category k + 1 against category k.
real partial_credit_lpmf(int y, vector step_logit) {
  return categorical_logit_lpmf(y | cumulative_sum(append_row(0, step_logit)));
}
{% endmacro %}

{% macro data() %}
int<lower=1> row_count, item_count, step_count;
array[row_count] int<lower=1, upper=step_count + 1> y;
array[row_count] int<lower=1, upper=item_count> item;
{% endmacro %}

{% macro locals() %}
{% if has_locals %}
{% set count = "count" if likelihood.is_ragged else "step_count" %}
{% set steps = "item[n], 1 : count" if likelihood.is_ragged else "item[n]" %}
{{ "int count = item_step_count[item[n]];" if likelihood.is_ragged }}
vector[{{ count }}] step_logit = {{ b }}[step_term[{{ steps }}]];
{% if cross %}
{% for summand in cross_code.summands("item_node[" ~ steps ~ "]").strip().splitlines() %}
step_logit += {{ summand }};
{% endfor %}
{% endif %}
{% endif %}
{% endmacro %}

{% set step_logits = "step_logit" if has_locals else b ~ "[step_term[item[n]]]" %}

{% macro sample() %}
{{ loop_code.iterate("row_count", locals(), "y[n] ~ partial_credit(" ~ step_logits ~ " + eta[n]);") }}
{% endmacro %}

{% macro log_density(eta) %}
partial_credit_lpmf(y[n] | {{ step_logits }} + {{ eta }})
{%- endmacro %}
