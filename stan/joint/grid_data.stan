{% import "sparse.jinja" as sparse %}
// The grid layout crosses the main group's levels with cells. The linear predictor is the sum of
// a term for the cell and a term for the level's trait in the cell's class. In a response tree, a
// cell is usually an item at a node, and a class is a node. A segment is the consecutive cells of
// a class that share a discrimination.
int<lower=1> cell_count;
int<lower=1> segment_count;
int<lower=1> class_count;
array[segment_count + 1] int<lower=0> cell_offset;  // cells before each segment
array[class_count + 1] int<lower=0> segment_offset; // segments before each class
matrix[term_count, class_count] loading;

// The design matrices of the predictor's components. Their columns are the locations.
{{ sparse.declare("base", "cell_count") }}
{{ sparse.declare("trait_mean", "level_count * class_count") }}
{% if has_trait_multipliers %}
{{ sparse.declare("discrimination", "segment_count") }}
{{ sparse.declare("sd_ratio", "level_count * class_count") }}
{% endif %}

// The sufficient statistics. Levels vary fastest in `trials`, which is 0 without an observation.
vector<lower=0>[level_count * cell_count] trials;
vector[cell_count] cell_successes;
array[segment_count] vector[level_count] level_successes;
int<lower=0, upper=1> use_product; // 1 requires every element of trials to be 0 or 1
