{% import "sparse.jinja" as sparse %}
// A multilevel model with normal errors, whose nested group effects are integrated out.
//
// The hierarchy is a sequence of nested groups, from the innermost, which has the most levels, to
// the outermost. A Cholesky elimination, vectorised over each group's levels, gives the marginal
// likelihood at a cost that is linear in the number of levels. `nested_effects` is then drawn from
// its exact conditional distribution. The coefficients b are standardised by their conditional
// distribution.
//
// The effects of groups that are crossed with the hierarchy are sampled, as `location`. A Gaussian
// approximation reparameterises them, which affects the sampler's efficiency and not the posterior.
functions {
  {% include "functions/priors.stan" %}

  {% include "functions/covariance.stan" %}

  {% include "functions/effects.stan" %}

  /**
   * Reshape x to a matrix in column-major order. Unlike to_matrix, this keeps the struct-of-arrays
   * layout.
   */
  matrix reshape_vector(vector x, int row_count, int column_count) {
    matrix[row_count, column_count] result;
    for (j in 1 : column_count) {
      result[ : , j] = x[(j - 1) * row_count + 1 : j * row_count];
    }
    return result;
  }
}
data {
  {% include "blocks/prior_data.stan" %}

  // The least-squares estimate of b, whose residuals are the response in the Gram matrix, and a
  // Gaussian approximation to the prior of b - b_least_squares.
  vector[coefficient_count] b_least_squares;
  matrix[coefficient_count, coefficient_count] b_precision;
  vector[coefficient_count] b_precision_mean;

  // The residual SDs: the number of rows of each, their prior, and the standardisation of the logs.
  int<lower=1> sigma_count;
  vector<lower=0>[sigma_count] sigma_row_counts;
  int<lower=0, upper=6> sigma_distribution;
  vector[3] sigma_prior;
  vector[sigma_count] sigma_centre;
  vector<lower=0>[sigma_count] sigma_scale;

  // The hierarchy. Its innermost group has depth 1. For depths i < j, ancestor[i, j] maps each
  // level of group i to its level of group j, and descendant[i, j] is the inverse map in CSR
  // format.
  int<lower=0> hierarchy_depth;
  int<lower=0> hierarchy_term_count;
  array[hierarchy_depth] int<lower=1> nested_level_counts;
  array[hierarchy_depth] int<lower=1> nested_term_counts;
  array[hierarchy_term_count] int<lower=1, upper=hierarchy_depth> depth_of_term;
  int<lower=0> max_descendant_count; // levels of the innermost group, or 0 if it has no ancestor
  array[hierarchy_depth, hierarchy_depth, max_descendant_count] int ancestor;
  array[hierarchy_depth, hierarchy_depth, max_descendant_count] int descendant;
  array[hierarchy_depth, hierarchy_depth, max_descendant_count + 1] int descendant_start;

  // The entries of the Gram matrix, as a linear map of the residual precisions. Each term of the
  // hierarchy has a block with a row per level, and columns for itself, the later terms, b and the
  // response. The square block for b and the response is last.
  int<lower=1> gram_size;
  array[hierarchy_term_count + 1] int<lower=0> gram_offset;
  {{ sparse.declare("gram", "gram_size") }}

  {% include "blocks/location_data.stan" %}

  // `crossed` is the design matrix of the crossed effects. `response` is the derivative of the Gram
  // entries with respect to each row's response, for a residual precision of 1.
  int<lower=0> row_count; // 0 if no group is crossed
  array[row_count] int<lower=1, upper=sigma_count> sigma_of_row;
  {{ sparse.declare("crossed", "row_count") }}
  {{ sparse.declare("response", "gram_size") }}
}
transformed data {
  array[hierarchy_depth + 1] int group_offset = rep_array(0, hierarchy_depth + 1);
  for (depth in 1 : hierarchy_depth) {
    group_offset[depth + 1]
      = group_offset[depth] + nested_level_counts[depth] * nested_term_counts[depth];
  }
}
parameters {
  vector[coefficient_count] b_raw;
  vector[sigma_count] sigma_raw;
  vector[covariance_parameter_count] scale_raw;
  vector[location_count] location_raw;
}
transformed parameters {
  {% include "blocks/covariances.stan" %}

  {% include "blocks/locations.stan" %}

  vector[sigma_count] sigma = exp(sigma_centre + sigma_scale .* sigma_raw);
  jacobian += dot_product(sigma_scale, sigma_raw);

  vector[coefficient_count] b;
  real log_marginal = -dot_product(sigma_row_counts, log(sigma));
  {
    {% with store_factor = false %}
    {% include "marginal/normal_elimination.stan" %}
    {% endwith %}

    // Standardise b by its Gaussian conditional distribution. The inverse is explicit because a
    // triangular solve would remove these vectors from the struct-of-arrays layout.
    matrix[coefficient_count, coefficient_count] information
      = population_gram[1 : coefficient_count, 1 : coefficient_count];
    vector[coefficient_count] precision_mean
      = population_gram[1 : coefficient_count, coefficient_count + 1];
    matrix[coefficient_count, coefficient_count] cholesky_factor
      = cholesky_decompose(0.5 * (information + information') + b_precision);
    matrix[coefficient_count, coefficient_count] inverse_factor = inverse(cholesky_factor);
    vector[coefficient_count] b_deviation
      = inverse_factor' * (inverse_factor * (precision_mean + b_precision_mean) + b_raw);
    b = b_least_squares + b_deviation;
    jacobian += -sum(log(diagonal(cholesky_factor)));
    log_marginal += dot_product(b_deviation, precision_mean - 0.5 * (information * b_deviation))
                    - 0.5 * population_gram[coefficient_count + 1, coefficient_count + 1];
  }
}
model {
  {% include "blocks/priors.stan" %}

  {% include "blocks/other_effects.stan" %}

  for (k in 1 : sigma_count) {
    // sum(x[k : k]) keeps the vectors struct-of-arrays, which x[k] would not.
    real residual_sd = sum(sigma[k : k]);
    target += prior_lupdf(residual_sd | sigma_distribution, sigma_prior);
  }
  target += log_marginal;
}
generated quantities {
  vector[group_offset[hierarchy_depth + 1]] nested_effects; // by group, then term, then level
  if (hierarchy_depth > 0) {
    {% with store_factor = true %}
    {% include "marginal/normal_elimination.stan" %}
    {% endwith %}

    // Draw the effects by back substitution, from the outermost group to the innermost.
    array[hierarchy_term_count] int effect_offset;
    for (term_reversed in 1 : hierarchy_term_count) {
      int term = hierarchy_term_count + 1 - term_reversed;
      int depth = depth_of_term[term];
      int level_count = nested_level_counts[depth];
      int column_count = hierarchy_term_count + coefficient_count + 2 - term;
      matrix[level_count, column_count] factor
        = to_matrix(gram[gram_offset[term] + 1 : gram_offset[term + 1]], level_count, column_count);
      vector[level_count] rhs = to_vector(normal_rng(zeros_vector(level_count), 1))
                                + factor[ : , column_count - coefficient_count : column_count]
                                  * append_row(b_least_squares - b, 1);
      for (later_term in term + 1 : hierarchy_term_count) {
        int later_depth = depth_of_term[later_term];
        vector[nested_level_counts[later_depth]] later_effects = segment(
            nested_effects, effect_offset[later_term] + 1, nested_level_counts[later_depth]);
        rhs -= factor[ : , later_term - term + 1]
               .* (later_depth == depth
                   ? later_effects
                   : later_effects[ancestor[depth, later_depth, 1 : level_count]]);
      }
      effect_offset[term]
        = group_offset[depth] + (term - sum(nested_term_counts[1 : depth - 1]) - 1) * level_count;
      nested_effects[effect_offset[term] + 1 : effect_offset[term] + level_count]
        = rhs ./ factor[ : , 1];
    }
  }
}
