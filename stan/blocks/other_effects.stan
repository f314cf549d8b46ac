// The multivariate normal prior of the group effects in `location`.
{
  int effect_offset = first_effect_index - 1;
  for (g in 1 : other_group_count) {
    int group_level_count = other_level_counts[g];
    int group_term_count = other_term_counts[g];
    matrix[group_term_count, group_term_count] precision = compute_group_precision(
        group_sd, cor_factor, sum(other_term_counts[1 : g - 1]), group_term_count);
    int effect_count = group_level_count * group_term_count;
    vector[effect_count] effects = location[effect_offset + 1 : effect_offset + effect_count];
    target += compute_effects_log_density(effects, precision, group_level_count);
    effect_offset += effect_count;
  }
}
