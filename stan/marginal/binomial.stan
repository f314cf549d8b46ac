// Binomial scores with a logit-normal ability for each student.
//
// Quadrature integrates the abilities out, so the cost depends on the number of distinct scores and
// not on the number of students. Each ability can be drawn afterwards from its exact conditional
// distribution, given the intercept b and the SD.
functions {
  {% include "functions/priors.stan" %}

  {% include "functions/covariance.stan" %}
}
data {
  {% include "blocks/prior_data.stan" %}

  // A pattern is a distinct pair of successes and trials.
  int<lower=1> pattern_count;
  vector<lower=0>[pattern_count] successes;
  vector<lower=0>[pattern_count] trials;
  vector<lower=0>[pattern_count] student_counts;

  // The adaptive quadrature, which Newton's method centres on each integrand's mode.
  int<lower=3> point_count;
  int<lower=1> newton_iteration_count;
  vector[pattern_count] initial_mode;

  // A Gaussian approximation to the conditional distribution of b, given the SD. It affects the
  // sampler's efficiency and not the posterior.
  real pooled_logit;
  real<lower=0> sampling_variance; // of a student's empirical logit
  real b_mean;
  real<lower=0> b_precision;
}
transformed data {
  row_vector[point_count] points = linspaced_row_vector(point_count, -1, 1);
  row_vector[point_count] ones = ones_row_vector(point_count);
  matrix[pattern_count, point_count] repeated_trials = rep_matrix(trials, point_count);
  matrix[pattern_count, point_count] half_trials = repeated_trials / 2;
  matrix[pattern_count, point_count] centred_successes
    = rep_matrix(successes - trials / 2, point_count);

  // The fixed quadrature has the abilities sinh_scale * sinh(t), for equally spaced t, so its
  // likelihood can be precomputed. The abilities are almost equally spaced within sinh_scale of 0.
  // They are too far apart for more than 50 trials.
  real sinh_scale = 4;
  real spacing = 0.05;
  real max_t = 4;
  real max_ability = sinh_scale * sinh(max_t);
  int fixed_point_count = max(trials) <= 50 ? to_int(round(2 * max_t / spacing)) + 1 : 0;
  vector[fixed_point_count] fixed_ability
    = sinh_scale * sinh(linspaced_vector(fixed_point_count, -max_t, max_t));
  matrix[pattern_count, fixed_point_count] weighted_likelihood
    = diag_post_multiply(exp(successes * fixed_ability' - trials * log1p_exp(fixed_ability)'),
                         spacing * hypot(sinh_scale, fixed_ability));
}
parameters {
  vector[coefficient_count] location_raw;
  vector[covariance_parameter_count] scale_raw;
}
transformed parameters {
  {% include "blocks/covariances.stan" %}

  vector[coefficient_count] b;
  {
    // The marginal logit is about b / sqrt(1 + 0.346 * SD^2) (Zeger, Liang and Albert, 1988).
    real information = sum(student_counts) / (square(group_sd[1]) + sampling_variance);
    real estimate = pooled_logit * sqrt(1 + 0.346 * square(group_sd[1]));
    real precision = information + b_precision;
    b = (information * estimate + b_precision * b_mean) / precision
        + location_raw / sqrt(precision);
    jacobian += -0.5 * log(precision);
  }
}
model {
  {% include "blocks/priors.stan" %}

  real ability_mean = sum(b);
  real ability_sd = group_sd[1];
  real precision = inv_square(ability_sd);

  // The error of the trapezoid rule is about exp(-20 / step^2), with the step in SDs of the
  // integrand. The step is evaluated at a logit of max(abs(b), 5).
  real step_squared
    = square(spacing)
      * ((square(sinh_scale) + fmax(square(ability_mean), 25)) * precision + 4 * max(trials));
  if (fixed_point_count > 0 && step_squared < 1
      && abs(ability_mean) + 8 * ability_sd < max_ability) {
    vector[fixed_point_count] standardised
      = fma(rep_vector(ability_mean, fixed_point_count) - fixed_ability, inv(ability_sd), 0);
    vector[pattern_count] integral = weighted_likelihood * exp(-0.5 * square(standardised));
    target += dot_product(student_counts, log(integral)) - sum(student_counts) * log(ability_sd);
  } else {
    // Centre each pattern's points on the mode of its integrand, with half a success and half a
    // failure added. For a zero or perfect score, that is where the likelihood starts to fall, so
    // the points are dense where the integrand changes fastest.
    vector[pattern_count] mode = rep_vector(0 * ability_mean, pattern_count) + initial_mode;
    vector[pattern_count] curvature;
    for (iteration in 1 : newton_iteration_count) {
      vector[pattern_count] probability = inv_logit(mode);
      vector[pattern_count] expected = (trials + 1) .* probability;
      curvature = expected .* (1 - probability) + precision;
      mode += (successes + 0.5 - expected + precision * (ability_mean - mode)) ./ curvature;
    }

    // The trapezoid rule in t, where ability = mode + laplace_sd * sinh(t) and
    // abs(t) <= half_width. The points are dense at the mode and extend 7 SDs beyond b, so the rule
    // is accurate for SDs from almost 0 to several hundred.
    vector[pattern_count] laplace_sd = inv_sqrt(curvature);
    vector[pattern_count] half_width
      = asinh(sqrt(98 * square(ability_sd) + 2 * square(mode - ability_mean)) ./ laplace_sd);
    matrix[pattern_count, point_count] exp_t = exp(half_width * points);
    matrix[pattern_count, point_count] exp_minus_t = inv(exp_t);
    matrix[pattern_count, point_count] deviation
      = diag_pre_multiply(laplace_sd / 2, exp_t - exp_minus_t) + (mode - ability_mean) * ones;
    matrix[pattern_count, point_count] ability = deviation + ability_mean;
    matrix[pattern_count, point_count] magnitude = abs(ability);
    // Without this variable, stanc would rewrite its log as log1p_exp, which is not vectorised.
    matrix[pattern_count, point_count] normaliser = 1 + exp(-magnitude);

    // The integrand is divided by its value at the mode, to prevent underflow.
    vector[pattern_count] log_mode_density = successes .* mode - trials .* log1p_exp(mode)
                                             - precision / 2 * square(mode - ability_mean);
    matrix[pattern_count, point_count] log_integrand
      = centred_successes .* ability - half_trials .* magnitude - repeated_trials .* log(normaliser)
        - precision / 2 * square(deviation) - log_mode_density * ones;
    vector[pattern_count] integral = (exp(log_integrand) .* (exp_t + exp_minus_t)) * ones';
    target += dot_product(
        student_counts,
        log_mode_density
        + log(integral .* laplace_sd .* half_width / (ability_sd * (point_count - 1))));
  }
}
