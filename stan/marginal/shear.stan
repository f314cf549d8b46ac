{% import "sparse.jinja" as sparse %}
// The proportion correct confines an item's effect to a curved ridge over its guessing probability
// and its discrimination. Adding the ridge's height straightens it, with a Jacobian of 1.
if (shear_count > 0) {
  vector[shear_count] guessing = inv_logit({{ sparse.multiply("shear_guessing", "shear_count", "location_count", "location") }});
  vector[shear_count] item_slope = rep_vector(0, shear_count);
  item_slope += group_sd[shear_sd_index];
  item_slope = item_slope .* exp({{ sparse.multiply("shear_discrimination", "shear_count", "location_count", "location") }});
  vector[shear_count] excess
    = proportion_error .* (1 + log1p_exp((proportion_correct - guessing) ./ proportion_error));
  location[shear_index] = location[shear_index]
                          + sqrt(1 + 0.346 * square(item_slope)) .* log(excess ./ (1 - proportion_correct));
}
