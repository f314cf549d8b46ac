{% import "sparse.jinja" as sparse %}
// The persons' covariates, centred within strata. `shift` gives their coefficients in the traits'
// means, as covariates by traits in column-major order, and `shift_ratio` the stratum's SD ratios.
int<lower=0> covariate_count;
matrix[covariate_count, covariate_count] covariate_products;
{{ sparse.declare("shift", "covariate_count * trait_count") }}
{{ sparse.declare("shift_ratio", "covariate_count * trait_count") }}
