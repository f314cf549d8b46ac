{# The log likelihood of each response, for LOO and WAIC. The context is a `Likelihood`. #}
{% import "reference/group.stan" as group_code with context %}
{% import "reference/loops.stan" as loop_code %}
{% import "reference/predictor.stan" as predictor_code with context %}
{% import "reference/types.stan" as type %}
{% import likelihood.template as family_code with context %}

{% macro data() %}
{% if likelihood.pointwise == "sum" %}
int<lower=1> response_count; // A response has a row for each node that it reaches.
{{ type.indices("row_count", "response_count") }} response;
{% elif likelihood.pointwise in ("marginal", "prior_predictive") %}
int<lower=1> point_count;
vector[point_count] point, log_weight; // a quadrature rule on the real line, for log_lik
{% endif %}
{% endmacro %}

{% macro transformed_data() %}
{% if likelihood.pointwise == "prior_predictive" %}
// Only the prior predicts the score of an unpooled student who is held out.
vector[row_count] log_prior_predictive;
{% for prior in coefficients.priors %}
for (n in {{ prior.name ~ "_index" if prior.is_subset else "1 : row_count" }}) {
  vector[point_count] x = logit((y[n] + 0.5) / (trials[n] + 1)) + point;
  vector[point_count] log_joint = log_weight;
  for (q in 1 : point_count) {
    log_joint[q] += {{ prior.distribution }}_lpdf(x[q] | {{ prior.arguments | join(", ") }}) + {{ family_code.log_density("x[q]") }};
  }
  log_prior_predictive[n] = log_sum_exp(log_joint);
}
{% endfor %}
{% endif %}
{% endmacro %}

{# The integral over the effect of a group that has one row per level. #}
{% macro integrate_effect(group) %}
{% set g = group.name %}
for (n in 1 : row_count) { // Integrate out the row's own effect, around its current value.
  {% if group.loading == "intercept" %}
  {% set sd, z = group.sd, "z_" ~ g ~ "[" ~ g ~ "[n]]" %}
  {% else %}
  {% set sd, z = "effect_sd", "z" %}
  {% if group.size %}
  real effect_sd = sqrt(dot_self(Z_{{ g }}[n] * {{ group_code.factor(group) }}));
  real z = effect_sd > 0 ? dot_product(Z_{{ g }}[n], {{ group.effects }}[{{ g }}[n]]) / effect_sd : 0;
  {% else %}
  real effect_sd = Z_{{ g }}[n] * {{ group.sd }};
  real z = z_{{ g }}[{{ g }}[n]];
  {% endif %}
  {% endif %}
  vector[point_count] log_joint = log_weight;
  for (q in 1 : point_count) log_joint[q] += std_normal_lpdf({{ z }} + point[q]) + {{ family_code.log_density("eta[n] + " ~ sd ~ " * point[q]") }};
  log_lik[n] = log_sum_exp(log_joint);
}
{% endmacro %}

{% macro generated_quantities() %}
{% set locals = family_code.locals() if family_code.locals is defined else "" %}
{% if likelihood.has_abilities %}
{{ predictor_code.eta() }}
vector[row_count] ability = inv_logit(eta);
{% endif %}
{% if likelihood.pointwise == "prior_predictive" %}
vector[row_count] log_lik = log_prior_predictive;
{% elif likelihood.pointwise %}
{% if likelihood.pointwise == "sum" %}
vector[response_count] log_lik = rep_vector(0, response_count);
{% elif likelihood.pointwise == "response" %}
vector[response_count] log_lik;
{% else %}
vector[row_count] log_lik;
{% endif %}
{% if not likelihood.has_abilities %}
{
{{ predictor_code.eta() }}
{% endif %}
{% if likelihood.pointwise == "sum" %}
for (n in 1 : row_count) log_lik[response[n]] += {{ family_code.log_density("eta[n]") }};
{% elif likelihood.pointwise == "response" %}
{{ loop_code.iterate("response_count", locals, "log_lik[n] = " ~ family_code.log_density("node_logit") ~ ";") }}
{% elif likelihood.pointwise == "marginal" %}
{{ integrate_effect(likelihood.integrated_group) }}
{% else %}
{{ loop_code.iterate("row_count", locals, "log_lik[n] = " ~ family_code.log_density("eta[n]") ~ ";") }}
{% endif %}
{% if not likelihood.has_abilities %}
}
{% endif %}
{% endif %}
{% endmacro %}
