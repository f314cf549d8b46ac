{% macro data() %}
int<lower=1> row_count;
array[row_count] int<lower=0> y;
{% endmacro %}

{% macro sample() %}
y ~ poisson_log(eta);
{% endmacro %}

{% macro log_density(eta) %}
poisson_log_lpmf(y[n] | {{ eta }})
{%- endmacro %}
