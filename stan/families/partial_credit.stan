// The partial credit log likelihood. A category's odds relative to the lowest category are the
// product of the odds of the steps below it, which are the rows with an outcome of 1.
target += dot_product(outcome, eta);

// The normaliser sums those odds over the categories by Horner's method, from the last step:
// 1 + odds[1] * (1 + odds[2] * (1 + ...)).
int response_count = row_count %/% step_count;
if (sum_eighth_powers(eta) * step_count ^ 7 > 1e22) {
  // The product of the odds could overflow, so use the slower recursion on the log scale.
  vector[response_count] log_normaliser
    = log1p_exp(eta[row_count - response_count + 1 : row_count]);
  for (k in 2 : step_count) {
    log_normaliser
      = log1p_exp(eta[row_count - k * response_count + 1 : row_count - (k - 1) * response_count]
                  + log_normaliser);
  }
  target += -sum(log_normaliser);
} else {
  vector[row_count] odds = exp(eta);
  vector[response_count] normaliser = 1 + odds[row_count - response_count + 1 : row_count];
  for (k in 2 : step_count) {
    normaliser
      = 1 + odds[row_count - k * response_count + 1 : row_count - (k - 1) * response_count]
            .* normaliser;
  }
  target += -sum(log(normaliser));
}
