{% import "sparse.jinja" as sparse %}
// A person's z is normal with the mean m and the inverse correlation matrix P. Its log density is
// -z' P z / 2 + (P m)' z - m' P m / 2 + log(det(P)) / 2, up to a constant.
matrix[trait_count, trait_count] trait_factor = block(
    cor_factor, sd_count - trait_count + 1, sd_count - trait_count + 1, trait_count, trait_count);
matrix[trait_count, trait_count] trait_precision = chol2inv(trait_factor)[trait_order, trait_order];
target += -sum(frequency) * sum(log(diagonal(trait_factor)));
vector[linear_count] linear = rep_vector(0, linear_count);
linear[1 : slope_count] = {{ slopes }};
if (covariate_count > 0) {
  int shift_count = covariate_count * trait_count;
  vector[shift_count] shift = {{ sparse.multiply("shift", "shift_count", "location_count", "location") }};
  if (shift_ratio_entry_count > 0) {
    shift = shift ./ exp({{ sparse.multiply("shift_ratio", "shift_count", "location_count", "location") }});
  }
  // sum(x[i : i]) keeps `shift` struct-of-arrays, which x[i] would not.
  matrix[covariate_count, trait_count] mean_coefficient;
  for (t in 1 : trait_count) {
    for (j in 1 : covariate_count) {
      int i = (t - 1) * covariate_count + j;
      mean_coefficient[j, t] = sum(shift[i : i]) / group_sd[trait_sd_index[t]];
    }
  }
  matrix[covariate_count, trait_count] weighted_coefficient = mean_coefficient * trait_precision;
  target += -0.5 * sum((covariate_products * mean_coefficient) .* weighted_coefficient);
  vector[shift_count] tilt = rep_vector(0, shift_count);
  tilt += to_vector(weighted_coefficient);
  linear[slope_count + 1 : linear_count] = tilt;
}
