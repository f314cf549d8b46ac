for (j in 1 : path_count) {
  {{ path_type }} path_probability = node_factor[path_factor[j, 1]];
  for (d in 2 : path_depth[j]) {
    path_probability = path_probability .* node_factor[path_factor[j, d]];
  }
  probability = probability + path_probability;
}
