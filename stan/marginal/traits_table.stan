{% import "sparse.jinja" as sparse %}
// A cell's predictor is base + slope * z, where z is the standardised trait.
vector[cell_count] base = {{ sparse.multiply("base", "cell_count", "location_count", "location") }};
// stanc gives a variable the faster struct-of-arrays layout only if it starts from a rep_vector or
// from another such variable, hence each `+=` below.
vector[cell_count] slope = rep_vector(0, cell_count);
slope += group_sd[cell_sd_index];
if (discrimination_entry_count + trait_mean_entry_count > 0) {
  vector[cell_count] discrimination = exp({{ sparse.multiply("discrimination", "cell_count", "location_count", "location") }});
  slope = slope .* discrimination;
  if (trait_mean_entry_count > 0) {
    base += discrimination .* {{ sparse.multiply("trait_mean", "cell_count", "location_count", "location") }};
  }
}
if (sd_ratio_entry_count > 0) {
  slope = slope .* exp({{ sparse.multiply("sd_ratio", "cell_count", "location_count", "location") }});
}
target += dot_product(cell_successes, base);

// The normaliser is 1 + odds[1] * (1 + odds[2] * (1 + ...)) over the steps, by Horner's method.
matrix[cell_count, point_count] odds
  = diag_pre_multiply(exp(base), exp(diag_pre_multiply(slope, cell_points)));
{% include "marginal/normaliser.stan" %}

{% with slopes = "slope[slope_cell]" %}
{% include "marginal/trait_prior.stan" %}
{% endwith %}

// The last rows are data: each trait's log weights, and ones. A multiple of those scales a factor
// by a constant, which keeps its exponential in range.
int linear_offset = normaliser_count + total_count;
matrix[rows(initial_table), point_count] table = rep_matrix(0, rows(initial_table), point_count);
table += initial_table;
table[1 : normaliser_count] = log_normaliser;
table[normaliser_count + 1 : linear_offset] = total_map * log_normaliser;
table[linear_offset + 1 : linear_offset + linear_count] = diag_pre_multiply(linear, linear_points);
