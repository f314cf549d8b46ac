{# The linear predictor eta. The filter `add_lines` joins the summands, which are one to a line. #}
{% import "reference/cross_loadings.stan" as cross_code with context %}
{% set b = coefficients.variable %}

{# A group's contribution to all rows. The person's is the whole trait. #}
{% macro effect_vector(group) %}
{% set is_trait = traits and group is sameas traits.group %}
{% set effects = traits.variable if is_trait else group.effects %}
{% if is_trait and traits.discriminations %}{{ traits.discriminations.variable }}[cell] .* {% endif %}
{% if group.loading == "intercept" %}{{ effects }}[{{ group.name }}]
{% elif group.size %}rows_dot_product(Z_{{ group.name }}, {{ effects }}[{{ group.name }}])
{% else %}Z_{{ group.name }} .* {{ effects }}[{{ group.name }}]
{% endif %}
{% endmacro %}

{# The contribution to row n of a group in which each row selects one effect. #}
{% macro effect_element(group) %}
{% set is_trait = traits and group is sameas traits.group %}
{% if is_trait and traits.discriminations %}{{ traits.discriminations.variable }}[cell[n]] * {% endif %}
{{ traits.variable if is_trait else group.effects }}[{{ group.name }}[n], {{ group.column }}[n]]
{% endmacro %}

{% macro eta() %}
{% set vector_sum | add_lines %}
{% if coefficients.is_intercept_only %}
rep_vector({{ b }}[1], row_count)
{% elif coefficients.has_index %}
{{ "append_row(" ~ b ~ ", 0)" if guessing else b }}[term]
{% endif %}
{{ "append_row(logit_guessing, 0)[guessing_term]" if guessing }}
{% if coefficients.matrix_columns %}
X * {{ b }}{{ "[covariate_term]" if coefficients.matrix_columns == "some" }}
{% endif %}
{{ "eta_offset" if coefficients.has_offset }}
{% for group in groups if group.loading in ("intercept", "matrix") %}
{{ effect_vector(group) }}
{% endfor %}
{% if dif and not dif.has_several_contrasts %}
X_dif .* {{ dif.variable }}[dif_term]
{% endif %}
{% endset %}
{% set element_sum | add_lines %}
{% for group in groups if group.loading == "index" %}
{{ effect_element(group) }}
{% endfor %}
{{ cross_code.summands("item_node[n]") if cross and not likelihood.has_steps }}
{% if dif and dif.has_several_contrasts %}
X_dif[n] * {{ dif.variable }}[dif_term[n]]
{% endif %}
{% endset %}
vector[row_count] eta{{ " = " ~ vector_sum if vector_sum }};
{% if element_sum %}
for (n in 1 : row_count) eta[n] {{ "+=" if vector_sum else "=" }} {{ element_sum }};
{% endif %}
{% endmacro %}
