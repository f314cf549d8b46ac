"""Text and HTML representations of a fit and its results."""

from tests.assertions import call_without_warnings


def test_repr_is_short_and_reports_person_count(special_label_fit):
    text = repr(special_label_fit)
    assert "60 persons" in text
    assert len(text.splitlines()) < 40


def test_html_repr_escapes_labels(special_label_fit):
    html = special_label_fit._repr_html_()
    assert "&lt;b&gt;" in html
    assert "<b>" not in html


def test_loo_repr_reports_unit_count(special_label_fit):
    assert "LOO by response, over 480 units" in repr(call_without_warnings(special_label_fit.loo))
