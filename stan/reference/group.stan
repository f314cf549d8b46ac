{# The non-centred effects of one grouping factor. The argument is a `Group`. #}
{% import "reference/priors.stan" as prior_code %}
{% import "reference/types.stan" as type %}

{% macro data(group) %}
{% set g = group.name %}
int<lower=1> {{ g }}_count{{ ", " ~ group.size if group.size }};
{% if group.loading %}
{{ type.indices("row_count", g ~ "_count") }} {{ g }};
{% endif %}
{% if group.loading == "index" %}
{{ type.indices("row_count", group.size) }} {{ group.column }};
{% elif group.loading == "matrix" %}
{{ type.matrix("row_count", group.size) }} Z_{{ g }}; // the weights of the effects in each row
{% endif %}
{% if group.has_basis %}
matrix[{{ group.size }}, {{ group.size }}] {{ g }}_basis; // from centred covariates to those given
{% endif %}
{{ prior_code.data(group.sd_priors, group.size) }}
{% endmacro %}

{% macro parameters(group) %}
{{ type.vector(group.size, "<lower=0>") }} {{ group.sd_parameter }};{{ " // the geometric mean over persons, in logits" if group.sd_parameter == "sd_pooled" }}
{% if group.is_one_block %}
cholesky_factor_corr[{{ group.size }}] L_{{ group.name }};
{% endif %}
{% for block in group.blocks %}
cholesky_factor_corr[{{ block.size }}] {{ block.name }};
{% endfor %}
{{ type.matrix(group.name ~ "_count", group.size) }} z_{{ group.name }};
{% endmacro %}

{# The Cholesky factor of the covariance matrix. #}
{% macro factor(group) %}
{% if group.has_correlations %}diag_pre_multiply({{ group.sd }}, L_{{ group.name }})
{%- else %}diag_matrix({{ group.sd }}){% endif %}
{% endmacro %}

{% macro transformed_parameters(group) %}
{% set g = group.name %}
{% if group.blocks %}
matrix[{{ group.size }}, {{ group.size }}] L_{{ g }} = identity_matrix({{ group.size }});
{% endif %}
{% for block in group.blocks %}
L_{{ g }}[{{ block.first }} : {{ block.last }}, {{ block.first }} : {{ block.last }}] = {{ block.name }};
{% endfor %}
{% if not group.size %}
vector[{{ g }}_count] {{ group.effects }} = {{ group.sd }} * z_{{ g }};
{% elif group.has_correlations %}
matrix[{{ g }}_count, {{ group.size }}] {{ group.effects }} = z_{{ g }} * {{ factor(group) }}';
{% else %}
matrix[{{ g }}_count, {{ group.size }}] {{ group.effects }} = diag_post_multiply(z_{{ g }}, {{ group.sd }});
{% endif %}
{% endmacro %}

{% macro priors(group) %}
{{ prior_code.sample(group.sd_priors, group.sd_parameter, group.size) }}
{% if group.is_one_block %}
L_{{ group.name }} ~ lkj_corr_cholesky({{ group.lkj_eta }});
{% endif %}
{% for block in group.blocks %}
{{ block.name }} ~ lkj_corr_cholesky({{ group.lkj_eta }});
{% endfor %}
{% if group.size %}
to_vector(z_{{ group.name }}) ~ std_normal();
{% else %}
z_{{ group.name }} ~ std_normal();
{% endif %}
{% endmacro %}

{% macro generated_quantities(group) %}
{% set g = group.name %}
{% set square %}matrix[{{ group.size }}, {{ group.size }}]{% endset %}
{% set effects_type = type.matrix(g ~ "_count", group.size) %}
{% if group.has_trait_units %}
// These effects are sampled in logits, and reported in units of their trait.
{{ type.vector(group.size) }} {{ g }}_unit = exp({{ g }}_has_unit * log({{ traits.unit }}));
{% endif %}
{% if group.has_basis %}
// The effects, SDs and correlations for the covariates as given.
{% if group.has_trait_units %}
{{ square }} {{ g }}_map = diag_post_multiply({{ g }}_basis, inv({{ g }}_unit));
{% endif %}
{% set map = g ~ ("_map" if group.has_trait_units else "_basis") %}
{{ effects_type }} r_{{ g }} = {{ group.effects }} * {{ map }}';
{{ square }} {{ g }}_covariance = tcrossprod({{ map }} * {{ factor(group) }});
vector[{{ group.size }}] sd_{{ g }} = sqrt(diagonal({{ g }}_covariance));
{{ square }} cor_{{ g }} = quad_form_diag({{ g }}_covariance, inv(sd_{{ g }}));
{% else %}
{% if group.has_trait_units and group.size %}
vector[{{ group.size }}] sd_{{ g }} = {{ group.sd }} ./ {{ g }}_unit;
{{ effects_type }} r_{{ g }} = diag_post_multiply({{ group.effects }}, inv({{ g }}_unit));
{% elif group.has_trait_units %}
real sd_{{ g }} = {{ group.sd }} / {{ g }}_unit;
{{ effects_type }} r_{{ g }} = {{ group.effects }} / {{ g }}_unit;
{% endif %}
{% if group.has_correlations %}
{{ square }} cor_{{ g }} = multiply_lower_tri_self_transpose(L_{{ g }});
{% endif %}
{% endif %}
{% endmacro %}
