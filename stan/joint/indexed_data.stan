{% import "sparse.jinja" as sparse %}
// In the indexed layout, each row refers to a cell and a trait. A cell is a distinct row of the
// locations' design matrix, and a trait is a distinct row of the main group's. In an item bank,
// there are far fewer of each than there are rows.
//
// Padding makes row_count a multiple of 8. A padding row has an outcome of 0, and a cell and
// trait whose design rows are empty. Its linear predictor is 0, so it adds a constant to the
// target.
int<lower=1> row_count;
int<lower=1> cell_count;
int<lower=1> trait_count;
array[row_count] int<lower=1, upper=cell_count> cell_of_row;
array[row_count] int<lower=1, upper=trait_count> trait_of_row;

// The design matrices of the predictor's components. The columns of `main` are the elements of
// theta, and those of the others are the locations.
{{ sparse.declare("base", "cell_count") }}
int<lower=0, upper=1> has_offset;
vector[cell_count] base_offset; // the formula's offset() terms
{{ sparse.declare("main", "trait_count") }}
{% if has_trait_multipliers %}
{{ sparse.declare("trait_mean", "trait_count") }}
{{ sparse.declare("sd_ratio", "trait_count") }}
int<lower=1> discrimination_count;
{{ sparse.declare("discrimination", "discrimination_count") }}
array[row_count] int<lower=1, upper=discrimination_count> discrimination_of_row;

vector<lower=0>[row_count] outcome;
{% else %}

// The outcomes, summed over the rows of each cell and of each trait.
vector<lower=0>[cell_count] cell_outcome_sum;
vector<lower=0>[trait_count] trait_outcome_sum;
{% endif %}
{% if has_coupled_rows %}
// Every response has one row per step. The rows are ordered by step and then by response.
int<lower=1> step_count;
{% else %}
// A row's outcome is a sum over this many independent trials that share its linear predictor.
vector<lower=0>[row_count] trials;
int<lower=0, upper=1> has_unit_trials; // 1 requires every element of trials to be 1
{% endif %}
