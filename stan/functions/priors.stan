/**
 * Return the log density, up to a constant, of the prior with the code `distribution`. Code 0 is
 * the flat prior. Elements of `arguments` that the distribution does not need are ignored.
 */
real prior_lpdf(real x, int distribution, data vector arguments) {
  if (distribution == 1) return normal_lupdf(x | arguments[1], arguments[2]);
  if (distribution == 2) return student_t_lupdf(x | arguments[1], arguments[2], arguments[3]);
  if (distribution == 3) return cauchy_lupdf(x | arguments[1], arguments[2]);
  if (distribution == 4) return logistic_lupdf(x | arguments[1], arguments[2]);
  if (distribution == 5) return exponential_lupdf(x | arguments[1]);
  if (distribution == 6) return gamma_lupdf(x | arguments[1], arguments[2]);
  return 0;
}

/**
 * Return the log prior density of the SD x. If on_precision is 1, the prior is on 1 / x^2, and
 * the result includes the log Jacobian of that map.
 */
real group_sd_prior_lpdf(real x, int distribution, data vector arguments, int on_precision) {
  if (on_precision) return prior_lupdf(inv_square(x) | distribution, arguments) - 3 * log(x);
  return prior_lupdf(x | distribution, arguments);
}
