{% import "sparse.jinja" as sparse %}
// With discriminations, a trait's SD represents their geometric mean, and the coefficients of the
// trait's mean are in units of that SD: b[scaled_index] is location[scaled_index] divided by
// group_sd[scaled_sd_index].
int<lower=0> scaled_count;
array[scaled_count] int<lower=1, upper=coefficient_count> scaled_index;
array[scaled_count] int<lower=1, upper=sd_count> scaled_sd_index;
vector<lower=0>[scaled_count] scaled_balance_sd; // at which prior and data are equally precise

// In a graded model, a softplus keeps each increment between adjacent thresholds positive.
// `increment_map` has a 1 for each threshold that an increment lowers.
int<lower=0> increment_count;
array[increment_count] int<lower=1, upper=coefficient_count> increment_upper_index;
array[increment_count] int<lower=1, upper=coefficient_count> increment_lower_index;
vector<lower=0>[increment_count] increment_scale;
vector<lower=0>[increment_count] increment_response_count; // between the two thresholds
{{ sparse.declare("increment_map", "location_count") }}
