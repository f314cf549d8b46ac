{# The further traits of some nodes or steps. The context is a `CrossLoadings`. #}
{% import "reference/priors.stan" as prior_code %}
{% import "reference/types.stan" as type %}

{% macro data() %}
int<lower=1> item_node_count; // the combinations of an item and a node
{% if likelihood.has_steps %}
{{ type.indices("item_count, step_count", "item_node_count") }} item_node;
{% else %}
{{ type.indices("row_count", "item_node_count") }} item_node;
{% endif %}
{% if cross.loading_parameter %}
int<lower=1> loading_count;
{% if cross.loading_parameter != "content_loading" %}
{{ type.indices("loading_count", "trait_count") }} loading_trait;
{% endif %}
{{ prior_code.data(cross.loading_priors) }}
{% endif %}
{% for summand in cross.summands %}
vector[item_node_count] {{ summand.name }}_weight;
{% if summand.has_one_trait %}
int<lower=1, upper=trait_count> {{ summand.name }}_trait;
{% else %}
{{ type.indices("item_node_count", "trait_count") }} {{ summand.name }}_trait;
{% endif %}
{% if summand.slope %}
array[item_node_count] int<lower=1> {{ summand.name }}_term; // the element of {{ summand.slope }}
{% endif %}
{% endfor %}
{% endmacro %}

{% macro parameters() %}
{% if cross.loading_parameter %}
vector[loading_count] {{ cross.loading_parameter }};{{ " // relative to trait_scale" if cross.loading_parameter != "content_loading" }}
{% endif %}
{% endmacro %}

{% macro transformed_parameters() %}
{% if cross.loading_parameter and cross.loading_parameter != "content_loading" %}
vector[loading_count] content_loading = {{ cross.loading_parameter }} .* {{ traits.unit }}[loading_trait];
{% endif %}
{% for summand in cross.summands if summand.slope %}
vector[item_node_count] {{ summand.variable }} = {{ summand.name }}_weight .* {{ summand.slope }}[{{ summand.name }}_term];
{% endfor %}
{% endmacro %}

{% macro priors() %}
{{ prior_code.sample(cross.loading_priors, cross.loading_parameter) }}
{% endmacro %}

{# The contributions to row n, one to a line, at these elements of item_node. #}
{% macro summands(index) %}
{% for summand in cross.summands %}
{{ summand.variable }}[{{ index }}] * {{ traits.variable }}[person[n], {{ summand.name }}_trait{{ "[" ~ index ~ "]" if not summand.has_one_trait }}]
{% endfor %}
{% endmacro %}
