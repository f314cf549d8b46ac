// The binomial log likelihood with a logit link, up to a constant: the sum over rows of
// outcome * eta - trials * log(1 + exp(eta)).
{% if has_trait_multipliers %}
target += dot_product(outcome, eta);
{% else %}
target += dot_product(cell_outcome_sum, base) + dot_product(trait_outcome_sum, trait);
{% endif %}

// This condition bounds every logit by 86, so a product of 8 normalisers does not overflow.
{% if has_trait_multipliers %}
if (sum_eighth_powers(eta) < 1e15) {
  // Without this variable, stanc would rewrite its log as log1p_exp, which is not vectorised.
  vector[row_count] normaliser = 1 + exp(eta);
{% else %}
if (sum_eighth_powers(base) + sum_eighth_powers(trait) < 1e13) {
  vector[cell_count] cell_odds = exp(base);
  vector[trait_count] trait_odds = exp(trait);
  vector[row_count] normaliser = fma(cell_odds[cell_of_row], trait_odds[trait_of_row], 1);
{% endif %}
  if (has_unit_trials) {
    // A product over 8 rows needs one log.
    int chunk_size = row_count %/% 8;
    vector[chunk_size] product = normaliser[1 : chunk_size];
    for (k in 1 : 7) {
      product = product .* normaliser[k * chunk_size + 1 : (k + 1) * chunk_size];
    }
    target += -sum(log(product));
  } else {
    target += -dot_product(trials, log(normaliser));
  }
} else {
  // This form is slower, and is stable for any logits.
  {% if has_trait_multipliers %}
  target += -dot_product(trials, log1p_exp(eta));
  {% else %}
  target += -dot_product(trials, log1p_exp(base[cell_of_row] + trait[trait_of_row]));
  {% endif %}
}
