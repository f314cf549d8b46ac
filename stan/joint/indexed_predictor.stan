{% import "sparse.jinja" as sparse %}
{% if has_trait_multipliers %}
// The linear predictor: eta = base + discrimination * (trait_mean + sd_ratio * deviation).
{% else %}
// The linear predictor is base[cell_of_row] + trait[trait_of_row]. The two terms stay separate,
// so that the likelihood can transform each before it expands them to the rows.
{% endif %}
vector[cell_count] base = {{ sparse.multiply("base", "cell_count", "location_count", "location") }};
if (has_offset) {
  base += base_offset;
}
{% if has_trait_multipliers %}
{% include "joint/indexed_trait.stan" %}
vector[row_count] contribution = trait[trait_of_row];
if (discrimination_entry_count > 0) {
  vector[discrimination_count] discrimination = exp({{ sparse.multiply("discrimination", "discrimination_count", "location_count", "location") }});
  contribution .*= discrimination[discrimination_of_row];
}
vector[row_count] eta = base[cell_of_row] + contribution;
{% else %}
vector[trait_count] trait = rep_vector(0, trait_count);
if (term_count > 0) {
  trait = {{ sparse.multiply("main", "trait_count", "level_count * term_count + 1", "theta") }};
}
{% endif %}
