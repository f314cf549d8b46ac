{% import "sparse.jinja" as sparse %}
// The components of the linear predictor. A design matrix without entries is skipped.
vector[cell_count] base = {{ sparse.multiply("base", "cell_count", "location_count", "location") }};
vector[trait_mean_entry_count > 0 ? level_count * class_count : 0] trait_mean;
if (trait_mean_entry_count > 0) {
  trait_mean = {{ sparse.multiply("trait_mean", "level_count * class_count", "location_count", "location") }};
}
{% if has_trait_multipliers %}
vector[sd_ratio_entry_count > 0 ? level_count * class_count : 0] sd_ratio;
if (sd_ratio_entry_count > 0) {
  sd_ratio = exp({{ sparse.multiply("sd_ratio", "level_count * class_count", "location_count", "location") }});
}
vector[segment_count] discrimination = exp({{ sparse.multiply("discrimination", "segment_count", "location_count", "location") }});
{% endif %}
