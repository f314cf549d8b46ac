{% import "sparse.jinja" as sparse %}
{% set slot_count = "slot_count" if variant == "general" else "trait_count" %}
// An item model whose persons' traits, at most three, are integrated out on a grid.
//
{% if variant == "general" %}
// The traits that a cell (an item at a node or step) or a multi-path response measures form a slot.
// A person's likelihood is a product of one factor per slot. The log of a factor is a sum of rows of
{% else %}
// Each cell (an item at a node or step, within a stratum of persons) measures one trait, so a
// person's likelihood is a product of one factor per trait. The log of a factor is a sum of rows of
{% endif %}
// `table`, which has a column per grid point. One matrix product therefore gives the factors of a
// block of persons, and a second one integrates them over the correlated prior.
//
// `location` holds the population coefficients, then the effects of every other group. The
// parameters `*_raw` are approximately standard normal in the posterior.
functions {
  {% include "functions/priors.stan" %}

  {% include "functions/covariance.stan" %}

  {% include "functions/effects.stan" %}
}
data {
  {% include "blocks/prior_data.stan" %}

  {% include "blocks/location_data.stan" %}

  {% include "blocks/item_constraint_data.stan" %}

  {% include "marginal/" ~ variant ~ "_cells.stan" %}

  {% include "marginal/pattern_data.stan" %}
  {% if variant == "general" %}

  {% include "marginal/shear_data.stan" %}
  {% endif %}
}
transformed data {
  int cell_count = step_count * normaliser_count;
  {% include "marginal/" ~ variant ~ "_constants.stan" %}
}
parameters {
  vector[location_count] location_raw;
  vector[covariance_parameter_count] scale_raw;
}
transformed parameters {
  {% include "blocks/covariances.stan" %}

  {% include "blocks/locations.stan" %}

  {% include "blocks/item_constraints.stan" %}
  {% if variant == "general" %}

  {% include "marginal/shear.stan" %}
  {% endif %}
}
model {
  vector[coefficient_count] b = location[1 : coefficient_count];
  {% include "blocks/item_constraint_density.stan" %}

  {% include "blocks/priors.stan" %}

  {% include "blocks/other_effects.stan" %}

  {% include "marginal/" ~ variant ~ "_table.stan" %}

  {% include "marginal/traits_integral.stan" %}

  target += dot_product(location_correction, location_raw)
            + dot_product(scale_correction, scale_raw);
}
