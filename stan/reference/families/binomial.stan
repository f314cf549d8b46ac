{% macro data() %}
int<lower=1> row_count;
array[row_count] int<lower=0> y, trials;
{% endmacro %}

{% macro sample() %}
y ~ binomial_logit(trials, eta);
{% endmacro %}

{% macro log_density(eta) %}
binomial_logit_lpmf(y[n] | trials[n], {{ eta }})
{%- endmacro %}
