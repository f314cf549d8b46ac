{% import "reference/loops.stan" as loop_code %}
{% set cutpoints = "cutpoint" if likelihood.is_ragged else "cutpoint[item[n]]" %}

{% macro data() %}
int<lower=1> row_count, item_count, step_count;
array[row_count] int<lower=1, upper=step_count + 1> y;
array[row_count] int<lower=1, upper=item_count> item;
{% endmacro %}

{% macro locals() %}
{% if likelihood.is_ragged %}
int count = item_step_count[item[n]];
vector[count] cutpoint = -{{ coefficients.variable }}[step_term[item[n], 1 : count]];
{% endif %}
{% endmacro %}

{% macro sample() %}
{{ loop_code.iterate("row_count", locals(), "y[n] ~ ordered_logistic(eta[n], " ~ cutpoints ~ ");") }}
{% endmacro %}

{% macro log_density(eta) %}
ordered_logistic_lpmf(y[n] | {{ eta }}, {{ cutpoints }})
{%- endmacro %}
