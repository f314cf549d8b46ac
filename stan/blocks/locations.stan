{% import "sparse.jinja" as sparse %}
// The affine map gives the coefficients, and standardised values for the groups' effects. Each
// group is then transformed in turn, conditional on the locations that precede it.
vector[location_count] location;
if (location_count > 0) {
  {% if has_dense_map is defined %}
  location = location_centre + location_slope * scale_raw + location_sqrt * location_raw;
  {% else %}
  location = location_centre
             + location_scale
               .* (location_raw + direction * (stretch .* (direction' * location_raw)));
  {% endif %}
  int effect_offset = first_effect_index - 1;
  for (g in 1 : other_group_count) {
    int group_level_count = other_level_counts[g];
    int group_term_count = other_term_counts[g];
    int level_offset = sum(other_level_counts[1 : g - 1]);
    matrix[group_term_count, group_term_count] precision = compute_group_precision(
        group_sd, cor_factor, sum(other_term_counts[1 : g - 1]), group_term_count);
    vector[location_count] all_precision_means = other_precision_mean - {{ sparse.multiply("other_coupling", "location_count", "location_count", "location") }};
    int effect_count = group_level_count * group_term_count;
    int first_index = effect_offset + 1;
    int last_index = effect_offset + effect_count;
    vector[effect_count] precision_mean = all_precision_means[first_index : last_index];
    vector[effect_count] standardised = location[first_index : last_index];
    vector[effect_count + 1] transformed_effects = compute_level_effects(
        other_information[level_offset + 1 : level_offset + group_level_count,
                          1 : choose(group_term_count + 1, 2)],
        precision, precision_mean, standardised);
    location[first_index : last_index] = transformed_effects[1 : effect_count];
    jacobian += transformed_effects[effect_count + 1 : effect_count + 1];
    effect_offset += effect_count;
  }
}
