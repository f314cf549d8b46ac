matrix[cell_count, point_count] cell_points = points[cell_trait];
matrix[linear_count, point_count] linear_points = points[linear_trait];
array[trait_count] matrix[3, point_count] powers;
for (t in 1 : trait_count) {
  powers[t] = [rep_row_vector(1, point_count), points[t], square(points[t])];
}
// With one trait, the prior is constant and part of the weights.
matrix[normaliser_count + total_count + linear_count + trait_count + 1, point_count] initial_table
  = append_row(rep_matrix(0, normaliser_count + total_count + linear_count, point_count),
               append_row(log_weights - (trait_count == 1) * square(points) / 2,
                          rep_row_vector(1, point_count)));
array[trait_count] int trait_sd_index;
for (t in 1 : trait_count) {
  trait_sd_index[t] = sd_count - trait_count + trait_order[t];
}
array[cell_count] int cell_sd_index = trait_sd_index[cell_trait];
