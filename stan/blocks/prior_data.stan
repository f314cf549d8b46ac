{% import "sparse.jinja" as sparse %}
// The priors of the population coefficients apply to b + centring * b. Each distribution lists
// its coefficients and their prior parameters. A coefficient in no list has a flat prior.
int<lower=1> coefficient_count;
{{ sparse.declare("centring", "coefficient_count") }}
int<lower=0> normal_count;
array[normal_count] int<lower=1, upper=coefficient_count> normal_index;
array[2] vector[normal_count] normal_prior;
int<lower=0> student_t_count;
array[student_t_count] int<lower=1, upper=coefficient_count> student_t_index;
array[3] vector[student_t_count] student_t_prior;
int<lower=0> logistic_count;
array[logistic_count] int<lower=1, upper=coefficient_count> logistic_index;
array[2] vector[logistic_count] logistic_prior;

// The mean of a set of coefficients, its common level, has a normal prior of its own. The priors
// above then apply to the deviations from that mean.
int<lower=0> common_level_count;
array[2] vector[common_level_count] common_level_prior;
{{ sparse.declare("set_average", "common_level_count") }}
{{ sparse.declare("set_membership", "coefficient_count") }}

// The priors of the groups' SDs, and of the correlation matrix of each block of terms.
int<lower=0> sd_count;
array[sd_count] int<lower=0, upper=6> sd_distribution;
array[sd_count] vector[3] sd_prior;
array[sd_count] int<lower=0, upper=1> sd_on_precision;
int<lower=0> block_count;
array[block_count] int<lower=1> block_sizes;
vector<lower=0>[block_count] lkj_eta;

// The approximate posterior mean of the log SDs and unconstrained correlations, and a square root
// of their covariance matrix.
int<lower=sd_count> covariance_parameter_count;
vector[covariance_parameter_count] covariance_centre;
matrix[covariance_parameter_count, covariance_parameter_count] covariance_sqrt;
