/**
 * Return the sum of x^8, whose eighth root is an upper bound on max(abs(x)). Calling max itself
 * would remove x from the struct-of-arrays layout.
 */
real sum_eighth_powers(vector x) {
  return dot_self(square(square(x)));
}
