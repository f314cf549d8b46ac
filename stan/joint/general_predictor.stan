{% import "sparse.jinja" as sparse %}
// The linear predictor: base + the sum of slope * (trait_mean + sd_ratio * deviation).
vector[cell_count] base = base_offset + {{ sparse.multiply("base", "cell_count", "location_count", "location") }};
{% include "joint/indexed_trait.stan" %}
vector[slope_count] slope = slope_is_fixed + {{ sparse.multiply("loading", "slope_count", "location_count", "location") }};
slope = slope .* slope_weight .* exp({{ sparse.multiply("discrimination", "slope_count", "location_count", "location") }});
vector[row_count + path_row_count] logits = base[cell_of_row];
for (k in 1 : summand_count) {
  int first = summand_start[k];
  int last = summand_end[k];
  logits[first : last] = fma(slope[slope_of_row[k, first : last]],
                             trait[trait_of_row[k, first : last]], logits[first : last]);
}
