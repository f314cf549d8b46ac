{# Differential item functioning. The context is a `Dif`. #}
{% import "reference/priors.stan" as prior_code %}
{% import "reference/types.stan" as type %}

{% macro functions() %}
{% if dif.is_linked %}
// Huber's skipped mean, which omits the values beyond {{ dif.max_deviation }} robust SDs from the median.
real skipped_mean(vector x) {
  array[2] int middle = {(rows(x) + 1) %/% 2, rows(x) %/% 2 + 1};
  vector[rows(x)] deviation = abs(x - mean(sort_asc(x)[middle]));
  real limit = {{ dif.max_deviation }} * {{ dif.mad_to_sd }} * mean(sort_asc(deviation)[middle]);
  vector[rows(x)] is_kept;
  for (i in 1 : rows(x)) is_kept[i] = deviation[i] <= limit;
  return dot_product(is_kept, x) / sum(is_kept);
}
{% endif %}
{% endmacro %}

{% macro data() %}
int<lower=1> dif_count{{ ", dif_rank" if dif.has_basis }}{{ ", contrast_count" if dif.has_several_contrasts }};
{% if dif.has_several_contrasts %}
{{ type.indices("row_count, contrast_count", "dif_count") }} dif_term;
matrix[row_count, contrast_count] X_dif; // centred subpopulations, or 0 in a row without DIF
{% else %}
{{ type.indices("row_count", "dif_count") }} dif_term;
vector[row_count] X_dif; // the centred subpopulation, or 0 in a row without DIF
{% endif %}
{% if dif.has_basis %}
matrix[dif_count, dif_rank] dif_basis; // {{ "sums to 0 over linked items" if dif.is_linked else "makes the subpopulations exchangeable" }}
{% endif %}
{{ prior_code.data(dif.priors) }}
{% if dif.is_linked %}
int<lower=1> link_count; // sets of items whose common DIF equals a shift in the traits' means
array[link_count] int<lower=1> link_size;
{{ type.indices("link_count, max(link_size)", "dif_count") }} link_term;
array[link_count] vector[dif_count] dif_shift;
{% if cross %}
array[link_count] vector[dif_count] {{ cross.summands | map(attribute="name") | join("_shift, ") }}_shift;
{{ type.indices("dif_count", "item_node_count") }} dif_item_node;
{% endif %}
array[link_count] vector[term_count] b_shift;
{% if traits.discriminations %}
array[dif_count] int<lower=1> dif_cell;
{% endif %}
{% endif %}
{% endmacro %}

{% macro parameters() %}
vector[{{ "dif_rank" if dif.has_basis else "dif_count" }}] {{ dif.parameter }};
{% endmacro %}

{% macro transformed_parameters() %}
{% if dif.has_basis %}
vector[dif_count] {{ dif.variable }} = dif_basis * dif_free;
{% endif %}
{% endmacro %}

{% macro priors() %}
{{ prior_code.sample(dif.priors, dif.parameter) }}
{% endmacro %}

{% macro generated_quantities() %}
{% if dif.is_linked %}
vector[dif_count] dif = dif_raw;
// Move the DIF that most items share into the traits' means. The likelihood is unchanged.
for (s in 1 : link_count) {
  {% if traits.discriminations %}
  vector[dif_count] unit = {{ traits.discriminations.variable }}[dif_cell];
  real level = skipped_mean((dif_raw ./ unit)[link_term[s, 1 : link_size[s]]]);
  dif -= level * unit .* dif_shift[s];
  {% else %}
  real level = skipped_mean(dif_raw[link_term[s, 1 : link_size[s]]]);
  dif -= level * dif_shift[s];
  {% endif %}
  {% for summand in (cross.summands if cross else []) %}
  dif -= level * {{ summand.variable }}[dif_item_node] .* {{ summand.name }}_shift[s];
  {% endfor %}
  b += level * b_shift[s];
}
{% endif %}
{% endmacro %}
