// The Poisson log likelihood with a log link, up to a constant: the sum over rows of
// outcome * eta - trials * exp(eta).
target += dot_product(cell_outcome_sum, base) + dot_product(trait_outcome_sum, trait);
target += -dot_product(trials, exp(base[cell_of_row] + trait[trait_of_row]));
