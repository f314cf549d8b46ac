{# A list of `PriorStatement`: the data that it needs, and its sampling statements. #}
{% import "reference/types.stan" as type %}

{% macro data(statements, size=none) %}
{% for prior in statements if prior.distribution != "flat" %}
{% if prior.is_subset %}
int<lower=1> {{ prior.name }}_count;
{{ type.indices(prior.name ~ "_count", size) }} {{ prior.name }}_index;
{% endif %}
{% for argument in prior.data_arguments %}
{% if not argument.is_vector %}
real{{ "<lower=0>" if argument.is_positive }} {{ argument.name }};
{% else %}
vector{{ "<lower=0>" if argument.is_positive }}[{{ prior.name ~ "_count" if prior.is_subset else size }}] {{ argument.name }};
{% endif %}
{% endfor %}
{% endfor %}
{% endmacro %}

{% macro sample(statements, variable, is_vector=true) %}
{% for prior in statements %}
{% set target %}{{ variable }}{% if prior.is_subset %}[{{ prior.name }}_index]{% endif %}{% endset %}
{% if prior.distribution == "flat" %}
// The prior of {{ "some elements of " if prior.is_subset }}{{ variable }} is flat.
{% elif prior.on_precision %}
inv_square({{ target }}) ~ {{ prior.distribution }}({{ prior.arguments | join(", ") }});
{% if is_vector %}
target += -3 * sum(log({{ target }})); // the log Jacobian of the precision
{% else %}
target += -3 * log({{ target }}); // the log Jacobian of the precision
{% endif %}
{% else %}
{{ target }} ~ {{ prior.distribution }}({{ prior.arguments | join(", ") }});
{% endif %}
{% endfor %}
{% endmacro %}
