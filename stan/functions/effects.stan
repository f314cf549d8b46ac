// A group's effects are ordered by term and then by level, so each operation below is vectorised
// over the levels. stanc --O1 keeps a vector in the faster struct-of-arrays layout only if no
// single element is indexed, and every right-hand side has a rep_vector or a vector that is not
// in an array.

/**
 * Return the index of entry (i, j), i >= j, in a lower triangle that is packed diagonal first.
 */
int get_packed_index(int i, int j, int term_count) {
  return i == j ? i : term_count + choose(i - 1, 2) + j;
}

/**
 * Map standardised values to a group's effects, and append the log Jacobian of the map.
 *
 * Each level's likelihood has a Gaussian approximation. If that were exact, `standardised` would
 * be standard normal in the posterior. This is a partially non-centred parameterisation.
 *
 * The Cholesky elimination starts from the last term, so that without information the map reduces
 * to the Cholesky factor of the prior covariance. In the opposite order, the map has high
 * curvature as a correlation approaches 1, and NUTS diverges.
 *
 * @param information    a row per level: the packed triangle of the approximation's precision
 * @param precision      the prior precision matrix of a level's effects
 * @param precision_mean the approximation's precision times its mean, ordered like the effects
 * @param standardised   the values to transform, ordered like the effects
 */
vector compute_level_effects(data matrix information, matrix precision, vector precision_mean,
                             vector standardised) {
  int level_count = rows(information);
  int term_count = rows(precision);
  // Conditional on the terms before it, term i has the precision cholesky_diagonal[i]^2. Its
  // regression weights on those terms are in `weight`.
  array[term_count] vector[level_count] cholesky_diagonal;
  array[cols(information)] vector[level_count] weight;
  array[cols(information)] vector[level_count] off_diagonal;
  array[term_count] vector[level_count] reduced_rhs;
  vector[level_count] diagonal_product = rep_vector(1, level_count);
  real log_jacobian = 0;
  for (i_reversed in 1 : term_count) {
    int i = term_count + 1 - i_reversed;
    vector[level_count] negative_pivot;
    for (j_reversed in 1 : i) {
      int j = i + 1 - j_reversed;
      vector[level_count] entry = rep_vector(precision[i, j], level_count)
                                  + information[ : , get_packed_index(i, j, term_count)];
      for (k in i + 1 : term_count) {
        entry = fma(weight[get_packed_index(k, i, term_count)],
                    off_diagonal[get_packed_index(k, j, term_count)], entry);
      }
      if (j == i) {
        cholesky_diagonal[i] = sqrt(entry);
        negative_pivot = -entry;
      } else {
        off_diagonal[get_packed_index(i, j, term_count)] = entry;
        weight[get_packed_index(i, j, term_count)] = entry ./ negative_pivot;
      }
    }
    vector[level_count] rhs = precision_mean[(i - 1) * level_count + 1 : i * level_count];
    for (k in i + 1 : term_count) {
      rhs = fma(weight[get_packed_index(k, i, term_count)], reduced_rhs[k], rhs);
    }
    reduced_rhs[i] = rhs;
    // A log costs as much as many multiplications, so take one for the product of 4 terms.
    diagonal_product = diagonal_product .* cholesky_diagonal[i];
    if (i % 4 == 1) {
      log_jacobian -= sum(log(diagonal_product));
      diagonal_product = rep_vector(1, level_count);
    }
  }

  // Substitute from the first term to the last.
  array[term_count] vector[level_count] effects;
  vector[level_count * term_count + 1] result
    = rep_vector(log_jacobian, level_count * term_count + 1);
  for (j in 1 : term_count) {
    vector[level_count] effect = (reduced_rhs[j] ./ cholesky_diagonal[j]
                                  + standardised[(j - 1) * level_count + 1 : j * level_count])
                                 ./ cholesky_diagonal[j];
    for (k in 1 : j - 1) {
      effect = fma(weight[get_packed_index(j, k, term_count)], effects[k], effect);
    }
    effects[j] = effect;
    result[(j - 1) * level_count + 1 : j * level_count] = effect;
  }
  return result;
}

/**
 * Return the log density, up to a constant, of effects that are multivariate normal with mean 0
 * within each level and independent between levels.
 */
real compute_effects_log_density(vector effects, matrix precision, int level_count) {
  real twice_log_density = level_count * log_determinant_spd(precision);
  for (i in 1 : rows(precision)) {
    for (j in 1 : i) {
      real inner_product = dot_product(effects[(i - 1) * level_count + 1 : i * level_count],
                                       effects[(j - 1) * level_count + 1 : j * level_count]);
      twice_log_density -= (i == j ? 1 : 2) * precision[i, j] * inner_product;
    }
  }
  return 0.5 * twice_log_density;
}
