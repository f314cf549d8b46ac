if (scaled_count > 0) {
  b[scaled_index] = location[scaled_index] ./ group_sd[scaled_sd_index];
  target += -sum(log(group_sd[scaled_sd_index])); // the log Jacobian of the division
}
if (increment_count > 0) {
  // A graded response between the logits x and y has the probability
  // inv_logit(x) * inv_logit(-y) * (1 - exp(y - x)). The rows supply the first two factors.
  target += dot_product(increment_response_count, log1m_exp(-increment));
}
