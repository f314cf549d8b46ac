// The latent trait of every level in class k.
vector[level_count] trait = rep_vector(0, level_count);
for (j in 1 : term_count) {
  if (loading[j, k] != 0) {
    trait = fma(theta[(j - 1) * level_count + 1 : j * level_count], loading[j, k], trait);
  }
}
{% if has_trait_multipliers %}
if (sd_ratio_entry_count > 0) {
  trait = trait .* sd_ratio[(k - 1) * level_count + 1 : k * level_count];
}
{% endif %}
if (trait_mean_entry_count > 0) {
  trait = trait + trait_mean[(k - 1) * level_count + 1 : k * level_count];
}
