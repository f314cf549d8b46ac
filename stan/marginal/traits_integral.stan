{% macro window(slot) -%}
{% if variant == "general" %}window_point[k, {{ slot }}, 1 : width{{ slot }}]
{%- else %}lower_point[{{ slot }}] : upper_point[{{ slot }}]{% endif %}
{%- endmacro %}
{% macro width(slot) -%}
{% if variant == "general" %}window_size[k, {{ slot }}]
{%- else %}upper_point[{{ slot }}] - lower_point[{{ slot }}] + 1{% endif %}
{%- endmacro %}
{% macro compute_factor(trait, last_pattern) -%}
exp(design[{{ trait }}, first : {{ last_pattern }}, 1 : row_count[k, {{ trait }}]]
    * table[table_row[k, {{ trait }}, 1 : row_count[k, {{ trait }}]], {{ window(trait) }}])
{%- endmacro %}
{% if variant != "general" %}
// The prior's exp(-z' P z / 2) is a product of one coupling for each pair of traits. Each includes
// a share of the diagonal of P, without which a high correlation would make it overflow.
int pair_size = trait_count > 1 ? point_count : 0;
int triple_size = trait_count > 2 ? point_count : 0;
matrix[pair_size, pair_size] coupling12;
matrix[triple_size, triple_size] coupling13;
matrix[triple_size, triple_size] coupling23;
{% for s, t in ((1, 2), (1, 3), (2, 3)) %}
if (trait_count >= {{ t }}) {
  matrix[3, 3] form = rep_matrix(0, 3, 3);
  form += [[0, 0, -0.5 * coupling_share[{{ t }}, {{ s }}] * trait_precision[{{ t }}, {{ t }}]],
           [0, -trait_precision[{{ s }}, {{ t }}], 0],
           [-0.5 * coupling_share[{{ s }}, {{ t }}] * trait_precision[{{ s }}, {{ s }}], 0, 0]];
  coupling{{ s }}{{ t }} = exp(powers[{{ s }}]' * (form * powers[{{ t }}]));
}
{% endfor %}

{% endif %}
for (k in 1 : person_block_count) {
  int first = pattern_offset[k] + 1;
  int last = pattern_offset[k + 1];
  int count = last - first + 1;
  int last_distinct = pattern_offset[k] + first_factor_count[k];
  {% if variant != "general" %}
  array[trait_count] int lower_point = first_point[k];
  array[trait_count] int upper_point = last_point[k];
  {% endif %}
  int width1 = {{ width(1) }};
  matrix[first_factor_count[k], width1] factor1
    = {{ compute_factor(1, "last_distinct") }};
  if ({{ slot_count }} == 1) {
    target += dot_product(frequency[first : last], log(factor1 * rep_vector(1, width1)));
    continue;
  }

  int width2 = {{ width(2) }};
  matrix[count, width2] factor2
    = {{ compute_factor(2, "last") }};
  matrix[width1, width2] window12
    = coupling12[{{ window(1) }}, {{ window(2) }}];
  if ({{ slot_count }} == 2) {
    matrix[first_factor_count[k], width2] weights = factor1 * window12;
    if (first_factor_count[k] == 1) {
      target += dot_product(frequency[first : last], log(factor2 * weights[1]'));
    } else if (first_factor_count[k] == count) {
      target += dot_product(frequency[first : last], log(rows_dot_product(weights, factor2)));
    } else {
      target += dot_product(frequency[first : last],
                            log(rows_dot_product(weights[first_factor_index[first : last]], factor2)));
    }
    continue;
  }
  {% if variant != "general" %}

  int width3 = {{ width(3) }};
  matrix[count, width3] factor3
    = {{ compute_factor(3, "last") }};
  matrix[width1, width3] window13
    = coupling13[{{ window(1) }}, {{ window(3) }}];
  matrix[width2, width3] window23
    = coupling23[{{ window(2) }}, {{ window(3) }}];
  if (first_factor_count[k] == 1) {
    matrix[width2, width3] plane
      = window23 .* (window12' * diag_pre_multiply(factor1[1], window13));
    target += dot_product(frequency[first : last], log(rows_dot_product(factor2 * plane, factor3)));
  } else {
    vector[count] likelihood = rep_vector(0, count);
    for (q in 1 : width1) {
      matrix[width2, width3] plane = window23 .* (window12[q]' * window13[q]);
      likelihood = fma(factor1[ : , q], rows_dot_product(factor2 * plane, factor3), likelihood);
    }
    target += dot_product(frequency[first : last], log(likelihood));
  }
  {% endif %}
}
