// A mixture is a response to which several paths lead. A path's probability is a product of
// entries of `node_factor`: each path row's probability of a 1, then each one's of a 0, then a 1
// that pads a short path, and a 0 for a path that a mixture lacks.
int<lower=0> path_row_count;
int<lower=0> mixture_count;
int<lower=1> path_count;
int<lower=1> max_path_depth;
array[path_count] int<lower=1, upper=max_path_depth> path_depth;
array[path_count, max_path_depth, mixture_count] int<lower=1, upper=2 * path_row_count + 2>
  path_factor;
