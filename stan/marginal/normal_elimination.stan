{% import "sparse.jinja" as sparse %}
// The Gram matrix of the design and the response, weighted by the residual precisions.
vector[sigma_count] residual_precision = inv_square(sigma);
vector[gram_size] gram = {{ sparse.multiply("gram", "gram_size", "sigma_count", "residual_precision") }};
if (other_group_count > 0) {
  // Update it for the subtraction of the crossed effects from the response.
  vector[row_count] crossed = {{ sparse.multiply("crossed", "row_count", "location_count", "location") }};
  vector[row_count] weighted_crossed = residual_precision[sigma_of_row] .* crossed;
  gram -= {{ sparse.multiply("response", "gram_size", "row_count", "weighted_crossed") }};
  gram[gram_size : gram_size] += dot_product(weighted_crossed, crossed);
}

// Eliminate the hierarchy's terms, which leaves the Schur complement in population_gram.
vector[(coefficient_count + 1) * (coefficient_count + 1)] population_entries
  = gram[gram_offset[hierarchy_term_count + 1] + 1 : gram_size];
matrix[coefficient_count + 1, coefficient_count + 1] population_gram
  = reshape_vector(population_entries, coefficient_count + 1, coefficient_count + 1);
for (term in 1 : hierarchy_term_count) {
  int depth = depth_of_term[term];
  int level_count = nested_level_counts[depth];
  int term_count = nested_term_counts[depth];
  int j = term - sum(nested_term_counts[1 : depth - 1]); // the term's index within its group
  int column_count = hierarchy_term_count + coefficient_count + 2 - term;
  matrix[term_count, term_count] precision = compute_group_precision(
      group_sd, cor_factor, sum(other_term_counts) + term - j, term_count);
  vector[level_count * column_count] term_entries
    = gram[gram_offset[term] + 1 : gram_offset[term + 1]];
  matrix[level_count, column_count] term_gram
    = reshape_vector(term_entries, level_count, column_count);
  for (k in j : term_count) {
    term_gram[ : , k - j + 1] += rep_vector(precision[j, k], level_count);
  }
  vector[level_count] inverse_diagonal = inv_sqrt(term_gram[ : , 1]);
  matrix[level_count, column_count] factor = diag_pre_multiply(inverse_diagonal, term_gram);
  {% if store_factor %}
  gram[gram_offset[term] + 1 : gram_offset[term + 1]] = to_vector(factor);
  {% else %}
  log_marginal += sum(log(inverse_diagonal))
                  + 0.5 * level_count / term_count * log_determinant_spd(precision);
  {% endif %}
  for (later_term in term + 1 : hierarchy_term_count) {
    int later_depth = depth_of_term[later_term];
    for (column in later_term : hierarchy_term_count + coefficient_count + 1) {
      int first_index = gram_offset[later_term]
                        + (column - later_term) * nested_level_counts[later_depth] + 1;
      int last_index = first_index + nested_level_counts[later_depth] - 1;
      vector[level_count] product
        = factor[ : , later_term - term + 1] .* factor[ : , column - term + 1];
      if (later_depth == depth) {
        gram[first_index : last_index] -= product;
      } else {
        // Sum over the descendants of each level of the later term's group.
        gram[first_index : last_index] -= csr_matrix_times_vector(
            nested_level_counts[later_depth], level_count, ones_vector(level_count),
            descendant[depth, later_depth, 1 : level_count],
            descendant_start[depth, later_depth, 1 : nested_level_counts[later_depth] + 1],
            product);
      }
    }
  }
  matrix[level_count, coefficient_count + 1] population_factor
    = factor[ : , column_count - coefficient_count : column_count];
  population_gram -= population_factor' * population_factor;
}
