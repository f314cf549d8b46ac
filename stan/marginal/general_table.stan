{% import "sparse.jinja" as sparse %}
// A cell's predictor is base + the sum of weight * slope * z, where z is a standardised trait.
vector[cell_count] base = base_offset + {{ sparse.multiply("base", "cell_count", "location_count", "location") }};
vector[slope_count] logit_slope = slope_is_fixed + {{ sparse.multiply("loading", "slope_count", "location_count", "location") }};
logit_slope = logit_slope .* exp({{ sparse.multiply("discrimination", "slope_count", "location_count", "location") }});
// stanc gives a variable the faster struct-of-arrays layout only if it starts from a rep_vector or
// from another such variable, hence each `+=` below.
vector[slope_count] slope = rep_vector(0, slope_count);
slope += group_sd[slope_sd_index];
slope = slope .* logit_slope;
if (sd_ratio_entry_count > 0) {
  slope = slope .* exp({{ sparse.multiply("sd_ratio", "slope_count", "location_count", "location") }});
}
if (trait_mean_entry_count > 0) {
  vector[slope_count] mean_contribution = logit_slope .* {{ sparse.multiply("trait_mean", "slope_count", "location_count", "location") }};
  for (k in 1 : summand_count) {
    base += cell_weight[k] .* mean_contribution[cell_slope[k]];
  }
}
target += dot_product(cell_successes, base);
matrix[cell_count, point_count] contribution
  = diag_pre_multiply(slope[cell_slope[1]], weighted_points[1]);
for (k in 2 : summand_count) {
  contribution = contribution + diag_pre_multiply(slope[cell_slope[k]], weighted_points[k]);
}
matrix[cell_count, point_count] odds = diag_pre_multiply(exp(base), exp(contribution));

int linear_offset = normaliser_count + total_count;
int prior_offset = linear_offset + linear_count;
matrix[rows(initial_table), point_count] table = rep_matrix(0, rows(initial_table), point_count);
table += initial_table;
if (mixture_count == 0) {
  {% include "marginal/normaliser.stan" %}
  table[1 : normaliser_count] = log_normaliser;
  table[normaliser_count + 1 : linear_offset] = total_map * log_normaliser;
} else {
  matrix[cell_count, point_count] failure = inv(1 + odds);
  matrix[2 * cell_count + 2, point_count] node_factor
    = rep_matrix(0, 2 * cell_count + 2, point_count);
  node_factor[1 : cell_count] = odds .* failure;
  node_factor[cell_count + 1 : 2 * cell_count] = failure;
  node_factor[2 * cell_count + 1 : 2 * cell_count + 1] = rep_matrix(1, 1, point_count);
  matrix[mixture_count, point_count] probability = rep_matrix(0, mixture_count, point_count);
  {% with path_type = "matrix[mixture_count, point_count]" %}
  {% include "blocks/path_sum.stan" %}
  {% endwith %}
  matrix[mixture_count, point_count] log_probability = log(probability);
  matrix[normaliser_count, point_count] log_normaliser = -log_probability[reference_type];
  table[1 : normaliser_count] = log_normaliser;
  table[normaliser_count + 1 : linear_offset] = total_map * log_normaliser;
  table[rows(initial_table) - odds_count + 1 : rows(initial_table)]
    = log_probability[odds_type] + log_normaliser[odds_normaliser];
}

{% with slopes = "slope" %}
{% include "marginal/trait_prior.stan" %}
{% endwith %}
table[linear_offset + 1 : prior_offset] = diag_pre_multiply(linear, linear_points);

// The prior's -z' P z / 2 is part of the weights of a single slot, and else couples the two.
matrix[trait_count, trait_count] precision = rep_matrix(0, trait_count, trait_count);
precision += trait_precision;
matrix[trait_count, point_count] precision_points = precision * slot_points[1];
row_vector[point_count] log_prior = minus_halves * (precision_points .* slot_points[1]);
matrix[slot_count > 1 ? slot_point_count[1] : 0, slot_count > 1 ? slot_point_count[2] : 0] coupling12;
if (slot_count == 1) {
  table[prior_offset + 1] = log_weights[1] + log_prior;
} else {
  int first_count = slot_point_count[1];
  int second_count = slot_point_count[2];
  matrix[trait_count, second_count] second_points = slot_points[2, : , 1 : second_count];
  row_vector[second_count] second_log_prior
    = minus_halves * ((precision * second_points) .* second_points);
  coupling12 = exp(log_prior[1 : first_count]' * rep_row_vector(1, second_count)
                   + rep_vector(1, first_count) * second_log_prior
                   - precision_points[ : , 1 : first_count]' * second_points);
}
