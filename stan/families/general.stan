if (row_count > 0) {
  vector[row_count] eta = logits[1 : row_count];
  {% include "families/partial_credit.stan" %}
}

// The probability of a mixture is the sum over its paths.
if (mixture_count > 0) {
  vector[path_row_count] path_logits = logits[row_count + 1 : row_count + path_row_count];
  vector[2 * path_row_count + 2] node_factor = rep_vector(0, 2 * path_row_count + 2);
  node_factor[1 : path_row_count] = inv_logit(path_logits);
  node_factor[path_row_count + 1 : 2 * path_row_count] = inv_logit(-path_logits);
  node_factor[2 * path_row_count + 1 : 2 * path_row_count + 1] = rep_vector(1, 1);
  vector[mixture_count] probability = rep_vector(0, mixture_count);
  {% with path_type = "vector[mixture_count]" %}
  {% include "blocks/path_sum.stan" %}
  {% endwith %}
  target += sum(log(probability));
}
