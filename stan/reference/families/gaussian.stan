{% import "reference/sigma.stan" as sigma with context %}
{% set parameters, priors = sigma.parameters, sigma.priors %}

{% macro data() %}
int<lower=1> row_count;
vector[row_count] y;
{{ sigma.data() }}
{% endmacro %}

{% macro sample() %}
y ~ normal(eta, {{ sigma.all_rows }});
{% endmacro %}

{% macro log_density(eta) %}
normal_lpdf(y[n] | {{ eta }}, {{ sigma.one_row }})
{%- endmacro %}
