matrix[normaliser_count, point_count] normaliser
  = 1 + odds[cell_count - normaliser_count + 1 : cell_count];
for (k in 2 : step_count) {
  normaliser
    = 1 + odds[cell_count - k * normaliser_count + 1 : cell_count - (k - 1) * normaliser_count]
          .* normaliser;
}
matrix[normaliser_count, point_count] log_normaliser = log(normaliser);
