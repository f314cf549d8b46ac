{% import "sparse.jinja" as sparse %}
// The priors of the coefficients, SDs and correlations.
vector[coefficient_count] b_centred = b;
if (centring_entry_count > 0) {
  b_centred += {{ sparse.multiply("centring", "coefficient_count", "coefficient_count", "b") }};
}
if (common_level_count > 0) {
  vector[common_level_count] common_level = {{ sparse.multiply("set_average", "common_level_count", "coefficient_count", "b") }};
  common_level ~ normal(common_level_prior[1], common_level_prior[2]);
  b_centred -= {{ sparse.multiply("set_membership", "coefficient_count", "common_level_count", "common_level") }};
}
if (normal_count > 0) {
  b_centred[normal_index] ~ normal(normal_prior[1], normal_prior[2]);
}
if (student_t_count > 0) {
  b_centred[student_t_index]
    ~ student_t(student_t_prior[1], student_t_prior[2], student_t_prior[3]);
}
if (logistic_count > 0) {
  b_centred[logistic_index] ~ logistic(logistic_prior[1], logistic_prior[2]);
}
for (k in 1 : sd_count) {
  target += group_sd_prior_lupdf(
      group_sd[k] | sd_distribution[k], sd_prior[k], sd_on_precision[k]);
}
target += correlation_prior_lupdf(cor_factor | block_sizes, lkj_eta);
