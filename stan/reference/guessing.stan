{# The partially pooled guessing probabilities. The context is a `Guessing`. #}
{% import "reference/priors.stan" as prior_code %}
{% import "reference/types.stan" as type %}

{% macro data() %}
int<lower=2> guessing_count;
{{ type.indices("row_count", "guessing_count + 1") }} guessing_term; // the last value means none
matrix[guessing_count, guessing_count - 1] guessing_basis; // sums to 0
{{ prior_code.data(guessing.mean_priors) }}
{{ prior_code.data(guessing.sd_priors) }}
{% endmacro %}

{% macro parameters() %}
real guessing_level; // the mean logit
real<lower=0> sd_guessing;
vector[guessing_count - 1] z_guessing;
{% endmacro %}

{% macro transformed_parameters() %}
vector[guessing_count] logit_guessing = guessing_level + sd_guessing * guessing_basis * z_guessing;
{% endmacro %}

{% macro priors() %}
{{ prior_code.sample(guessing.mean_priors, "guessing_level") }}
{{ prior_code.sample(guessing.sd_priors, "sd_guessing") }}
z_guessing ~ std_normal();
{% endmacro %}

{% macro generated_quantities() %}
vector[guessing_count] guessing = inv_logit(logit_guessing);
{% endmacro %}
