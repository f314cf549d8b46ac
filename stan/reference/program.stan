{# The reference program. Each part of a model has a file, with a macro for each block. #}
{% import "reference/coefficients.stan" as coefficient_code with context %}
{% import "reference/cross_loadings.stan" as cross_code with context %}
{% import "reference/dif.stan" as dif_code with context %}
{% import "reference/group.stan" as group_code with context %}
{% import "reference/guessing.stan" as guessing_code with context %}
{% import "reference/log_lik.stan" as log_lik_code with context %}
{% import "reference/predictor.stan" as predictor_code with context %}
{% import "reference/traits.stan" as trait_code with context %}
{% import likelihood.template as family_code with context %}
functions {
  {{ family_code.functions() if family_code.functions is defined }}
  {{ dif_code.functions() if dif }}
}
data {
  {{ family_code.data() }}
  {{ log_lik_code.data() }}
  {{ coefficient_code.data() }}
  {% for group in groups %}
  {{ group_code.data(group) }}
  {% endfor %}
  {{ trait_code.data() if traits }}
  {{ cross_code.data() if cross }}
  {{ guessing_code.data() if guessing }}
  {{ dif_code.data() if dif }}
}
transformed data {
  {{ log_lik_code.transformed_data() }}
}
parameters {
  {{ coefficient_code.parameters() }}
  {% for group in groups %}
  {{ group_code.parameters(group) }}
  {% endfor %}
  {{ trait_code.parameters() if traits }}
  {{ cross_code.parameters() if cross }}
  {{ guessing_code.parameters() if guessing }}
  {{ dif_code.parameters() if dif }}
  {{ family_code.parameters() if family_code.parameters is defined }}
}
transformed parameters {
  {{ coefficient_code.transformed_parameters() }}
  {{ trait_code.scales() if traits }}
  {% for group in groups %}
  {{ group_code.transformed_parameters(group) }}
  {% endfor %}
  {{ trait_code.transformed_parameters() if traits }}
  {{ cross_code.transformed_parameters() if cross }}
  {{ guessing_code.transformed_parameters() if guessing }}
  {{ dif_code.transformed_parameters() if dif }}
}
model {
  {{ coefficient_code.priors() }}
  {% for group in groups %}
  {{ group_code.priors(group) }}
  {% endfor %}
  {{ trait_code.priors() if traits }}
  {{ cross_code.priors() if cross }}
  {{ guessing_code.priors() if guessing }}
  {{ dif_code.priors() if dif }}
  {{ family_code.priors() if family_code.priors is defined }}
  {{ predictor_code.eta() }}
  {{ family_code.sample() }}
}
generated quantities {
  {% for group in groups %}
  {{ group_code.generated_quantities(group) }}
  {% endfor %}
  {{ trait_code.generated_quantities() if traits }}
  {{ guessing_code.generated_quantities() if guessing }}
  {{ coefficient_code.declare_reported() }}
  {{ dif_code.generated_quantities() if dif }}
  {{ coefficient_code.uncentre_reported() }}
  {{ log_lik_code.generated_quantities() }}
}
