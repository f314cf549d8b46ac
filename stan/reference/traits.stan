{# The whole trait theta, and the discriminations that multiply it. The context is a `Traits`. #}
{% import "reference/priors.stan" as prior_code %}
{% import "reference/types.stan" as type %}
{% set size = traits.group.size if traits %}
{% set times = ".*" if size else "*" %}

{% macro data() %}
{% if traits.has_predictors %}
int<lower=1> predictor_count; // of the traits' means, whose slopes are the end of b
matrix[person_count, predictor_count] X_person; // centred
{% if size %}
{{ type.indices("predictor_count", size) }} predictor_trait;
{% endif %}
{% endif %}
{% if traits.sd_ratios %}
int<lower=1> sd_ratio_count;
matrix[person_count, sd_ratio_count] X_sd_ratio; // 1 for the members of the subpopulation
{% if size %}
{{ type.indices("sd_ratio_count", size) }} sd_ratio_trait;
{% endif %}
{% if traits.sd_ratios.are_centred %}
{{ type.matrix(size, "sd_ratio_count") }} share; // of the persons in each subpopulation
{% endif %}
{% if traits.sd_ratios.has_basis %}
matrix[sd_ratio_count, sd_ratio_count] sd_ratio_basis; // makes the subpopulations exchangeable
{% endif %}
{{ prior_code.data(traits.sd_ratios.priors) }}
{% endif %}
{% if traits.discriminations %}
int<lower=1> discrimination_count, discrimination_rank;
{% if traits.discriminations.cover_all_traits %}
{{ type.indices("row_count", "discrimination_count") }} cell; // the discrimination in each row
{% else %}
{{ type.indices("row_count", "discrimination_count + 1") }} cell; // the last value means none
vector<lower=0, upper=1>[{{ size }}] has_discriminations;
{% endif %}
{% if size %}
{{ type.indices("discrimination_count", size) }} discrimination_trait;
{% endif %}
matrix[discrimination_count, discrimination_rank] discrimination_basis; // sums to 0 by trait
{{ prior_code.data(traits.discriminations.sd_priors) }}
{% endif %}
{% for group in groups if group.is_in_trait %}
{{ type.indices("person_count", group.name ~ "_count") }} person_{{ group.name }};
{% if group.has_person_covariates %}
{{ type.matrix("person_count", group.size) }} X_{{ group.name }};
{% endif %}
{{ type.matrix(group.size, size) }} {{ group.name }}_weight; // of each effect in each trait
{% if group.has_trait_units %}
{{ type.matrix(group.size, size) }} {{ group.name }}_has_unit; // 1 for the trait of each effect
{% endif %}
{% endfor %}
{% endmacro %}

{% macro parameters() %}
{% if traits.sd_ratios %}
vector[sd_ratio_count] {{ traits.sd_ratios.parameter }};
{% endif %}
{% if traits.discriminations %}
real<lower=0> sd_discrimination;
vector[discrimination_rank] z_discrimination;
{% endif %}
{% endmacro %}

{% macro scales() %}
{% set positive_type = type.vector(size) %}
{% if traits.sd_ratios and traits.sd_ratios.has_basis %}
vector[sd_ratio_count] log_sd_ratio = sd_ratio_basis * log_sd_ratio_free;
{% endif %}
{% if traits.sd_ratios and traits.sd_ratios.are_centred %}
{{ positive_type }} reference_ratio = exp(-share * log_sd_ratio);
{{ positive_type }} {{ "trait_scale" if traits.discriminations else traits.group.sd }} = sd_pooled {{ times }} reference_ratio;
{% endif %}
{% if traits.discriminations %}
// A trait with discriminations has an SD of 1, and trait_scale is their geometric mean.
{% if traits.discriminations.cover_all_traits %}
{{ positive_type }} {{ traits.group.sd }} = {{ "rep_vector(1, " ~ size ~ ")" if size else 1 }};
{% else %}
vector[{{ size }}] trait_unit = pow(trait_scale, has_discriminations);
vector[{{ size }}] {{ traits.group.sd }} = trait_scale ./ trait_unit;
{% endif %}
vector[discrimination_count] discrimination = trait_scale{{ "[discrimination_trait]" if size }} {{ times }} exp(sd_discrimination * discrimination_basis * z_discrimination);
{% if not traits.discriminations.cover_all_traits %}
vector[discrimination_count + 1] discrimination_or_1 = append_row(discrimination, 1);
{% endif %}
{% endif %}
{% endmacro %}

{% macro transformed_parameters() %}
{% if traits.has_predictors %}
{% set slopes %}tail({{ coefficients.variable }}, predictor_count){% endset %}
{% if not traits.rescales_slopes %}
vector[predictor_count] slope = {{ slopes }};
{% elif not size %}
vector[predictor_count] slope = {{ slopes }} / reference_ratio;
{% elif traits.discriminations.cover_all_traits %}
vector[predictor_count] slope = {{ slopes }} ./ reference_ratio[predictor_trait];
{% else %}
vector[predictor_count] slope = {{ slopes }} ./ pow(reference_ratio, has_discriminations)[predictor_trait];
{% endif %}
{% endif %}
{% if traits.variable == "theta" %}
{{ type.matrix("person_count", size) }} theta = {{ traits.group.effects }};
{% endif %}
{% if traits.sd_ratios and size %}
for (k in 1 : sd_ratio_count) theta[:, sd_ratio_trait[k]] .*= exp(X_sd_ratio[:, k] * log_sd_ratio[k]);
{% elif traits.sd_ratios %}
theta .*= exp(X_sd_ratio * log_sd_ratio);
{% endif %}
{% if traits.has_predictors and size %}
for (k in 1 : predictor_count) theta[:, predictor_trait[k]] += X_person[:, k] * slope[k];
{% elif traits.has_predictors %}
theta += X_person * slope;
{% endif %}
{% for group in groups if group.is_in_trait %}
{% set effects %}{{ group.effects }}[person_{{ group.name }}]{% endset %}
{% set logits %}{{ "(X_" ~ group.name ~ " .* " ~ effects ~ ")" if group.has_person_covariates else effects }} * {{ group.name }}_weight{% endset %}
{% if not traits.discriminations %}
theta += {{ logits }};
{% elif size %}
theta += diag_post_multiply({{ logits }}, inv({{ traits.unit }}));
{% else %}
theta += {{ logits }} / {{ traits.unit }};
{% endif %}
{% endfor %}
{% endmacro %}

{% macro priors() %}
{% if traits.sd_ratios %}
{{ prior_code.sample(traits.sd_ratios.priors, traits.sd_ratios.parameter) }}
{% endif %}
{% if traits.discriminations %}
{{ prior_code.sample(traits.discriminations.sd_priors, "sd_discrimination") }}
z_discrimination ~ std_normal();
{% endif %}
{% endmacro %}

{% macro generated_quantities() %}
{% if traits.sd_ratios %}
vector[sd_ratio_count] sd_ratio = exp(log_sd_ratio);
{% endif %}
{% endmacro %}
