{# The residual SD of a normal family. #}
{% import "reference/priors.stan" as prior_code %}
{% import "reference/types.stan" as type %}
{% set all_rows = "sigma[sigma_level]" if likelihood.has_sigma_levels else "sigma" %}
{% set one_row = "sigma[sigma_level[n]]" if likelihood.has_sigma_levels else "sigma" %}

{% macro data() %}
{% if likelihood.has_sigma_levels %}
int<lower=1> sigma_count;
{{ type.indices("row_count", "sigma_count") }} sigma_level;
{% endif %}
{{ prior_code.data(likelihood.sigma_priors) }}
{% endmacro %}

{% macro parameters() %}
{{ type.vector("sigma_count" if likelihood.has_sigma_levels, "<lower=0>") }} sigma;
{% endmacro %}

{% macro priors() %}
{{ prior_code.sample(likelihood.sigma_priors, "sigma") }}
{% endmacro %}
