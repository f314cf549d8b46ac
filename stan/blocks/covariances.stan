// The SDs of all groups' terms, and the Cholesky factor of their correlation matrix.
vector[sd_count] group_sd;
matrix[sd_count, sd_count] cor_factor;
if (covariance_parameter_count > 0) {
  vector[covariance_parameter_count] unconstrained
    = covariance_centre + covariance_sqrt * scale_raw;
  group_sd = lower_bound_jacobian(head(unconstrained, sd_count), 0);
  cor_factor = correlation_factor_jacobian(
      tail(unconstrained, covariance_parameter_count - sd_count), block_sizes);
}
