{% import "sparse.jinja" as sparse %}
// The items of a 3PL model whose effects are sampled relative to the value that reproduces their
// proportion correct. The matrices give their guessing logits and log discriminations.
int<lower=0> shear_count;
array[shear_count] int<lower=1, upper=coefficient_count> shear_index;
array[shear_count] int<lower=1, upper=sd_count> shear_sd_index;
vector<lower=0, upper=1>[shear_count] proportion_correct;
vector<lower=0>[shear_count] proportion_error;
{{ sparse.declare("shear_guessing", "shear_count") }}
{{ sparse.declare("shear_discrimination", "shear_count") }}
