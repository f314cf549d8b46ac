{% import "reference/sigma.stan" as sigma with context %}
{% set parameters, priors = sigma.parameters, sigma.priors %}

{% macro data() %}
int<lower=1> row_count;
vector<lower=0>[row_count] y;
{{ sigma.data() }}
{% endmacro %}

{% macro sample() %}
y ~ lognormal(eta, {{ sigma.all_rows }});
{% endmacro %}

{% macro log_density(eta) %}
lognormal_lpdf(y[n] | {{ eta }}, {{ sigma.one_row }})
{%- endmacro %}
