array[summand_count] matrix[cell_count, point_count] weighted_points;
for (k in 1 : summand_count) {
  weighted_points[k] = diag_pre_multiply(cell_weight[k], points[linear_trait[cell_slope[k]]]);
}
matrix[linear_count, point_count] linear_points = points[linear_trait];
// The points of each slot, with zeros for the traits of the other.
array[slot_count] matrix[trait_count, point_count] slot_points;
array[trait_count] int trait_sd_index;
for (t in 1 : trait_count) {
  for (s in 1 : slot_count) {
    slot_points[s, t] = (trait_slot[t] == s) * points[t];
  }
  trait_sd_index[t] = sd_count - trait_count + trait_order[t];
}
array[slope_count] int slope_sd_index = trait_sd_index[linear_trait[1 : slope_count]];
row_vector[trait_count] minus_halves = rep_row_vector(-0.5, trait_count);
// The rows that are data: each slot's log weights, and ones, which scale a factor by a constant.
matrix[normaliser_count + total_count + linear_count + slot_count + 1 + odds_count, point_count]
  initial_table
  = append_row(append_row(rep_matrix(0, normaliser_count + total_count + linear_count, point_count),
                          log_weights),
               append_row(rep_row_vector(1, point_count), rep_matrix(0, odds_count, point_count)));
