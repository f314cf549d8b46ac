{% import "sparse.jinja" as sparse %}
{% if has_dense_map is defined %}
// The standardisation of the locations, given the raw values of the covariance parameters.
int<lower=0> location_count;
vector[location_count] location_centre;
matrix[location_count, covariance_parameter_count] location_slope;
matrix[location_count, location_count] location_sqrt;
{% else %}
// The standardisation of the locations: a diagonal scale, and a low-rank correction that
// multiplies the component along each direction by 1 + stretch.
int<lower=0> location_count;
vector[location_count] location_centre;
vector<lower=0>[location_count] location_scale;
int<lower=1> direction_count;
matrix[location_count, direction_count] direction;
vector[direction_count] stretch;
{% endif %}

// The groups whose effects are the last locations, and the Gaussian approximation to the
// likelihood of each group's effects, given the locations that precede them.
int<lower=0> other_group_count;
int<lower=1> first_effect_index;
array[other_group_count] int<lower=1> other_level_counts;
array[other_group_count] int<lower=1> other_term_counts;
matrix[sum(other_level_counts), choose(max(append_array(other_term_counts, {1})) + 1, 2)]
  other_information;
vector[location_count] other_precision_mean;
{{ sparse.declare("other_coupling", "location_count") }}
