{% import "sparse.jinja" as sparse %}
// In the general layout, a row's predictor has a base and several summands, each a slope times a
// trait. A cell, a slope and a trait are distinct rows of their design matrices.
//
// The first row_count rows are ordered by step and then by response. A binary decision is a
// response with one step. The path rows follow.
int<lower=0> row_count;
int<lower=1> step_count;
vector<lower=0>[row_count] outcome;

{% include "blocks/path_data.stan" %}

int<lower=1> cell_count;
array[row_count + path_row_count] int<lower=1, upper=cell_count> cell_of_row;
{{ sparse.declare("base", "cell_count") }}
vector[cell_count] base_offset;

// The columns of `main` are the elements of theta, and those of the others are the locations.
int<lower=1> trait_count;
{{ sparse.declare("main", "trait_count") }}
{{ sparse.declare("trait_mean", "trait_count") }}
{{ sparse.declare("sd_ratio", "trait_count") }}

// A slope is a fixed weight, times a discrimination or a loading if it has one.
int<lower=1> slope_count;
vector[slope_count] slope_weight;
vector<lower=0, upper=1>[slope_count] slope_is_fixed; // 0 if it has a loading
{{ sparse.declare("discrimination", "slope_count") }}
{{ sparse.declare("loading", "slope_count") }}

// A summand is 0 outside the rows from its start to its end.
int<lower=1> summand_count;
array[summand_count] int<lower=1> summand_start;
array[summand_count] int<upper=row_count + path_row_count> summand_end;
array[summand_count, row_count + path_row_count] int<lower=1, upper=trait_count> trait_of_row;
array[summand_count, row_count + path_row_count] int<lower=1, upper=slope_count> slope_of_row;
