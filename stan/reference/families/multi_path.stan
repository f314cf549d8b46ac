{% import "reference/loops.stan" as loop_code %}

{% macro functions() %}
// Return the log of the summed probabilities of a category's paths. A path has the outcome 0 or 1
// at each node, or -1 at a node that it does not reach.
real sum_paths(array[,] int path, vector eta) {
  vector[size(path)] log_probability = rep_vector(0, size(path));
  for (j in 1 : size(path)) {
    for (k in 1 : rows(eta)) {
      if (path[j, k] >= 0) log_probability[j] += bernoulli_logit_lpmf(path[j, k] | eta[k]);
    }
  }
  return log_sum_exp(log_probability);
}
{% endmacro %}

{% macro data() %}
int<lower=1> row_count, response_count, tree_size; // Each response has a row for every node.
int<lower=1> category_count; // of all distinct trees together
array[response_count] int<lower=1, upper=category_count> y;
array[category_count] int<lower=0> path_count;
array[category_count, max(path_count), tree_size] int<lower=-1, upper=1> path;
{% endmacro %}

{% macro locals() %}
vector[tree_size] node_logit = segment(eta, (n - 1) * tree_size + 1, tree_size);
{% endmacro %}

{% macro sample() %}
{{ loop_code.iterate("response_count", locals(), "target += " ~ log_density("node_logit") ~ ";") }}
{% endmacro %}

{% macro log_density(eta) %}
sum_paths(path[y[n], 1 : path_count[y[n]]], {{ eta }})
{%- endmacro %}
