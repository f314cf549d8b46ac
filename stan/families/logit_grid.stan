// The binomial log likelihood with a logit link, up to a constant. Each level and cell adds
// successes * eta - trials * log(1 + exp(eta)), where eta = base + contribution.
target += dot_product(cell_successes, base);

// A sum of eighth powers below 1e14 bounds every absolute value by 57, so a product of 12 of
// their exponentials does not overflow.
int is_base_bounded = sum_eighth_powers(base) < 1e14;
vector[cell_count] inverse_odds = exp(-is_base_bounded * base);
vector[level_count] product;
int factor_count = 0;
for (k in 1 : class_count) {
  {% include "joint/grid_trait.stan" %}

  real trait_power_sum = sum_eighth_powers(trait);
  for (s in segment_offset[k] + 1 : segment_offset[k + 1]) {
    int first_cell = cell_offset[s] + 1;
    int last_cell = cell_offset[s + 1];
    {% if has_trait_multipliers %}
    // sum(x[s : s]) keeps the vectors struct-of-arrays, which x[s] would not. The gradient of fma
    // is vectorised, and that of a product with a scalar is not.
    real segment_discrimination = sum(discrimination[s : s]);
    vector[level_count] contribution = fma(trait, segment_discrimination, 0);
    int is_bounded = is_base_bounded && trait_power_sum * segment_discrimination ^ 8 < 1e14;
    {% else %}
    vector[level_count] contribution = trait;
    int is_bounded = is_base_bounded && trait_power_sum < 1e14;
    {% endif %}
    target += dot_product(level_successes[s], contribution);
    if (is_bounded && use_product) {
      // 1 + trials * exp(eta) = exp(base) * (trials * exp(contribution) + exp(-base)). The last
      // factor needs one exp per segment, and a product of 12 of them needs one log.
      vector[level_count] odds = exp(contribution);
      target += -level_count * sum(base[first_cell : last_cell]);
      for (c in first_cell : last_cell) {
        real cell_inverse_odds = sum(inverse_odds[c : c]);
        vector[level_count] factor
          = fma(trials[(c - 1) * level_count + 1 : c * level_count], odds, cell_inverse_odds);
        if (factor_count == 0) {
          product = factor;
        } else {
          product = product .* factor;
        }
        factor_count = (factor_count + 1) % 12;
        if (factor_count == 0) {
          target += -sum(log(product));
        }
      }
    {% if not has_trait_multipliers %}
    } else if (is_bounded) {
      // Without this variable, stanc would rewrite log(1 + x) as log1p, which is not vectorised.
      matrix[level_count, last_cell - first_cell + 1] normaliser
        = 1 + exp(contribution) * exp(base[first_cell : last_cell])';
      target += -dot_product(trials[(first_cell - 1) * level_count + 1 : last_cell * level_count],
                             to_vector(log(normaliser)));
    {% endif %}
    } else {
      // This form is slower, and is stable for any logits and trials.
      for (c in first_cell : last_cell) {
        real cell_base = sum(base[c : c]);
        target += -dot_product(trials[(c - 1) * level_count + 1 : c * level_count],
                               log1p_exp(contribution + cell_base));
      }
    }
  }
}
if (factor_count > 0) {
  target += -sum(log(product));
}
