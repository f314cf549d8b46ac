{% import "sparse.jinja" as sparse %}
if (scaled_count > 0) {
  // Below scaled_balance_sd the prior dominates, and its width is proportional to the trait's SD.
  // This partially non-centred parameterisation removes that funnel.
  vector[scaled_count] trait_sd = group_sd[scaled_sd_index];
  vector[scaled_count] shrinkage = trait_sd ./ hypot(trait_sd, scaled_balance_sd);
  location[scaled_index] = location[scaled_index] .* shrinkage;
  jacobian += sum(log(shrinkage));
}

vector[increment_count] increment;
if (increment_count > 0) {
  vector[increment_count] difference
    = location[increment_upper_index] - location[increment_lower_index];
  increment = increment_scale .* log1p_exp(difference ./ increment_scale);
  jacobian += -sum(log1p_exp(-difference ./ increment_scale));
  location -= {{ sparse.multiply("increment_map", "location_count", "increment_count", "increment - difference") }};
}
