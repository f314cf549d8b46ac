{# A loop over n, with braces only if it declares local variables before its statement. #}
{% macro iterate(count, locals, statement) %}
{% if locals | trim %}
for (n in 1 : {{ count }}) {
{{ locals }}
{{ statement }}
}
{% else %}
for (n in 1 : {{ count }}) {{ statement }}
{% endif %}
{% endmacro %}
