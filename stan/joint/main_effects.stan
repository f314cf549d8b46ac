{% import "sparse.jinja" as sparse %}
matrix[term_count, term_count] precision
  = compute_group_precision(group_sd, cor_factor, sd_count - term_count, term_count);
vector[level_count * term_count] precision_mean
{% if layout == "grid" %}
  = main_precision_mean - coupling_left * (coupling_right * location);
{% else %}
  = main_precision_mean - {{ sparse.multiply("coupling", "level_count * term_count", "location_count", "location") }};
{% endif %}
theta = compute_level_effects(main_information, precision, precision_mean, main_raw);
