{% macro data() %}
int<lower=1> row_count;
array[row_count] int<lower=0, upper=1> y;
{% endmacro %}

{% macro sample() %}
y ~ bernoulli_logit(eta);
{% endmacro %}

{% macro log_density(eta) %}
bernoulli_logit_lpmf(y[n] | {{ eta }})
{%- endmacro %}
