{% import "sparse.jinja" as sparse %}
vector[trait_count] trait = {{ sparse.multiply("main", "trait_count", "level_count * term_count + 1", "theta") }};
if (sd_ratio_entry_count > 0) {
  trait .*= exp({{ sparse.multiply("sd_ratio", "trait_count", "location_count", "location") }});
}
if (trait_mean_entry_count > 0) {
  trait += {{ sparse.multiply("trait_mean", "trait_count", "location_count", "location") }};
}
