/**
 * Map unconstrained values to the Cholesky factor of a block-diagonal correlation matrix, and add
 * the log Jacobian of the map to the target.
 */
matrix correlation_factor_jacobian(vector unconstrained, array[] int block_sizes) {
  matrix[sum(block_sizes), sum(block_sizes)] cholesky_factor = identity_matrix(sum(block_sizes));
  int term_offset = 0;
  int value_offset = 0;
  for (block_size in block_sizes) {
    if (block_size > 1) {
      cholesky_factor[term_offset + 1 : term_offset + block_size,
                      term_offset + 1 : term_offset + block_size]
        = cholesky_factor_corr_jacobian(
            segment(unconstrained, value_offset + 1, choose(block_size, 2)), block_size);
    }
    term_offset += block_size;
    value_offset += choose(block_size, 2);
  }
  return cholesky_factor;
}

/**
 * Return the sum of the LKJ log densities of the diagonal blocks of cholesky_factor.
 */
real correlation_prior_lpdf(matrix cholesky_factor, array[] int block_sizes,
                            data vector lkj_eta) {
  real log_density = 0;
  int term_offset = 0;
  for (k in 1 : size(block_sizes)) {
    int block_size = block_sizes[k];
    if (block_size > 1) {
      log_density += lkj_corr_cholesky_lupdf(
          block(cholesky_factor, term_offset + 1, term_offset + 1, block_size, block_size)
          | lkj_eta[k]);
    }
    term_offset += block_size;
  }
  return log_density;
}

/**
 * Return the prior precision matrix of a group whose terms start at index term_offset + 1.
 */
matrix compute_group_precision(vector group_sd, matrix cor_factor, int term_offset,
                               int term_count) {
  return chol2inv(diag_pre_multiply(
      segment(group_sd, term_offset + 1, term_count),
      block(cor_factor, term_offset + 1, term_offset + 1, term_count, term_count)));
}
