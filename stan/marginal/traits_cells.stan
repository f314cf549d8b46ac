{% import "sparse.jinja" as sparse %}
// The grid of the standardised traits, which are the last group's terms in `trait_order`. A trait
// with fewer than point_count points is padded.
int<lower=1, upper=3> trait_count;
array[trait_count] int<lower=1, upper=trait_count> trait_order;
int<lower=1> point_count;
matrix[trait_count, point_count] points;
matrix[trait_count, point_count] log_weights;
// The share of trait s's own term in the prior that its coupling with trait t includes.
matrix[trait_count, trait_count] coupling_share;

// The cells, ordered by step. A logit cell has one step and a normaliser of its own, and the steps
// of a partial credit item share one. The design matrices are those of a stratum's average person.
int<lower=1> step_count;
int<lower=1> normaliser_count;
array[step_count * normaliser_count] int<lower=1, upper=trait_count> cell_trait;
vector[step_count * normaliser_count] cell_successes;
{{ sparse.declare("base", "step_count * normaliser_count") }}
{{ sparse.declare("trait_mean", "step_count * normaliser_count") }}
{{ sparse.declare("sd_ratio", "step_count * normaliser_count") }}
{{ sparse.declare("discrimination", "step_count * normaliser_count") }}

// Each total is the sum of the normalisers of one trait in one stratum.
int<lower=1> total_count;
matrix[total_count, normaliser_count] total_map;

{% include "marginal/covariate_data.stan" %}

// The rows of the table that are linear in a trait: one for each distinct slope, which is that of
// the cell in `slope_cell`, and then one for each trait and covariate.
int<lower=1> slope_count;
array[slope_count] int<lower=1> slope_cell;
int<lower=slope_count> linear_count;
array[linear_count] int<lower=1, upper=trait_count> linear_trait;
