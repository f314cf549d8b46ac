// Each distinct pattern of data is evaluated once. A block of patterns uses only the window of the
// grid that contains their posteriors, and only the rows of the table that they need.
int<lower=1> pattern_count;
vector[pattern_count] frequency;
int<lower=1> person_block_count;
array[person_block_count + 1] int<lower=0> pattern_offset;
{% if variant == "general" %}
int<lower=1> max_window_size;
array[person_block_count, slot_count] int<lower=1, upper=max_window_size> window_size;
array[person_block_count, slot_count, max_window_size] int<lower=1, upper=point_count> window_point;
{% else %}
array[person_block_count, trait_count] int<lower=1> first_point;
array[person_block_count, trait_count] int<upper=point_count> last_point;
{% endif %}
int<lower=1> max_row_count;
array[person_block_count, {{ slot_count }}] int<lower=1, upper=max_row_count> row_count;
array[person_block_count, {{ slot_count }}, max_row_count] int<lower=1> table_row;
array[{{ slot_count }}] matrix[pattern_count, max_row_count] design;
// A block's patterns can share factors of the first trait, as after a Rasch root node. Its first
// rows of `design` are then the distinct ones. With three traits, there is one or one per pattern.
array[person_block_count] int<lower=1> first_factor_count;
array[pattern_count] int<lower=1> first_factor_index;

// The gradient of the log density on a much finer grid minus that on this one. Adding it removes
// the part of the integration error that is linear in the parameters, which is nearly all of it.
vector[location_count] location_correction;
vector[covariance_parameter_count] scale_correction;
