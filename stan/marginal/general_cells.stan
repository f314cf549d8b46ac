{% import "sparse.jinja" as sparse %}
// The grid of the standardised traits, which are the last group's terms in `trait_order`. A slot
// has one or two traits, and a point for each combination of their values. A slot with fewer than
// point_count points is padded.
int<lower=1, upper=3> trait_count;
array[trait_count] int<lower=1, upper=trait_count> trait_order;
int<lower=1, upper=2> slot_count;
array[trait_count] int<lower=1, upper=slot_count> trait_slot;
int<lower=1> point_count;
array[slot_count] int<lower=1, upper=point_count> slot_point_count;
matrix[trait_count, point_count] points;
matrix[slot_count, point_count] log_weights;

// The cells, ordered by step. A logit cell has one step and a normaliser of its own. The steps of a
// partial credit item share one, and so do the nodes of a multi-path tree.
int<lower=1> step_count;
int<lower=1> normaliser_count;
vector[step_count * normaliser_count] cell_successes;
{{ sparse.declare("base", "step_count * normaliser_count") }}
vector[step_count * normaliser_count] base_offset;

// The distinct slopes. The design matrices are those of a stratum's average person.
int<lower=1> slope_count;
vector<lower=0, upper=1>[slope_count] slope_is_fixed; // 0 if it has a loading
{{ sparse.declare("loading", "slope_count") }}
{{ sparse.declare("discrimination", "slope_count") }}
{{ sparse.declare("trait_mean", "slope_count") }}
{{ sparse.declare("sd_ratio", "slope_count") }}

// Each summand of a cell's predictor is a fixed weight times a slope times the slope's trait.
int<lower=1> summand_count;
array[summand_count] vector[step_count * normaliser_count] cell_weight;
array[summand_count, step_count * normaliser_count] int<lower=1, upper=slope_count> cell_slope;

// The rows of the table that are linear in a trait: one for each slope, and then one for each
// trait and covariate.
int<lower=slope_count> linear_count;
array[linear_count] int<lower=1, upper=trait_count> linear_trait;

// In a multi-path tree, the path rows are the cells and every response type is a mixture. A
// normaliser is the inverse probability of its reference type, and each other type has a row of the
// table with its log odds against that one.
{% include "blocks/path_data.stan" %}
array[mixture_count > 0 ? normaliser_count : 0] int<lower=1, upper=mixture_count> reference_type;
int<lower=0> odds_count;
array[odds_count] int<lower=1, upper=mixture_count> odds_type;
array[odds_count] int<lower=1, upper=normaliser_count> odds_normaliser;

// Each total is the sum of the normalisers of one slot in one stratum.
int<lower=1> total_count;
matrix[total_count, normaliser_count] total_map;

{% include "marginal/covariate_data.stan" %}
