{# Types in which a dimension is omitted if its size is none, as for a single trait. #}

{% macro vector(size, bounds="") %}
{% if size %}vector{{ bounds }}[{{ size }}]{% else %}real{{ bounds }}{% endif %}
{% endmacro %}

{% macro matrix(rows, columns) %}
{% if rows and columns %}matrix[{{ rows }}, {{ columns }}]
{%- elif columns %}row_vector[{{ columns }}]
{%- else %}{{ vector(rows) }}{% endif %}
{% endmacro %}

{% macro indices(size, upper) %}
array[{{ size }}] int<lower=1, upper={{ upper }}>
{%- endmacro %}
