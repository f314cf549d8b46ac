{% import "sparse.jinja" as sparse %}
// A multilevel model whose group effects are sampled jointly with its population parameters.
//
// `location` holds the population coefficients, then the effects of every group except the main
// one, ordered by term and then by level. `theta` holds the effects of the main group, which is
// usually the persons.
//
// The parameters `*_raw` are approximately standard normal in the posterior. A Gaussian
// approximation, supplied as data, defines the map from them to the model's parameters. The target
// includes the Jacobian of that reparameterisation, so the approximation affects the sampler's
// efficiency and not the posterior.
functions {
  {% include "functions/priors.stan" %}

  {% include "functions/covariance.stan" %}

  {% include "functions/effects.stan" %}

  {% include "functions/overflow.stan" %}
}
data {
  {% include "blocks/prior_data.stan" %}

  {% include "blocks/location_data.stan" %}

  // The main group, and the Gaussian approximation to the likelihood of its effects. Given
  // `location`, the precision-weighted mean is main_precision_mean - coupling * location.
  int<lower=0> level_count;
  int<lower=0> term_count;
  matrix[level_count, choose(term_count + 1, 2)] main_information;
  vector[level_count * term_count] main_precision_mean;
  {% if layout == "grid" %}
  int<lower=1> coupling_rank;
  matrix[level_count * term_count, coupling_rank] coupling_left;
  matrix[coupling_rank, location_count] coupling_right;
  {% else %}
  {{ sparse.declare("coupling", "level_count * term_count") }}
  {% endif %}
  int<lower=0, upper=1> write_main; // 1 writes theta to the output, as r_main
  {% if has_trait_multipliers %}

  {% include "blocks/item_constraint_data.stan" %}
  {% endif %}

  {% include "joint/" ~ layout ~ "_data.stan" %}
}
parameters {
  vector[location_count] location_raw;
  vector[covariance_parameter_count] scale_raw;
  vector[level_count * term_count] main_raw;
}
transformed parameters {
  {% include "blocks/covariances.stan" %}

  {% include "blocks/locations.stan" %}
  {% if has_trait_multipliers %}

  {% include "blocks/item_constraints.stan" %}
  {% endif %}
}
model {
  vector[coefficient_count] b = location[1 : coefficient_count];
  {% if has_trait_multipliers %}
  {% include "blocks/item_constraint_density.stan" %}
  {% endif %}

  {% include "blocks/priors.stan" %}

  {% include "blocks/other_effects.stan" %}

  // The prior of the main group's effects. `theta` is local, so that it is not written to the
  // output. Its last element is the log Jacobian of the map from main_raw.
  vector[level_count * term_count + 1] theta;
  if (term_count > 0) {
    {% include "joint/main_effects.stan" %}
    target += compute_effects_log_density(theta, precision, level_count)
              + sum(theta[level_count * term_count + 1 : level_count * term_count + 1]);
  }

  {% include "joint/" ~ layout ~ "_predictor.stan" %}

  {% include snippet %}
}
generated quantities {
  matrix[write_main * level_count, term_count] r_main;
  if (write_main && term_count > 0) {
    vector[level_count * term_count + 1] theta;
    {% include "joint/main_effects.stan" %}
    r_main = to_matrix(head(theta, level_count * term_count), level_count, term_count);
  }
}
