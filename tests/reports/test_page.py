"""The HTML report is complete, self-contained and escapes the user's labels."""

import base64
import html as html_module
import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import stanirt as si
from tests.analysis.synthetic_fits import build_synthetic_fit
from tests.assertions import call_without_warnings
from tests.conftest import SPECIAL_LABEL_ITEMS, SPECIAL_LABEL_TREE
from tests.plots.svg import extract_svg_texts

pytestmark = [pytest.mark.usefixtures("programs"), pytest.mark.filterwarnings("ignore:Glyph")]
FIT_NAMES = ["<img src=x onerror=alert(1)>", "$a_b$"]


@pytest.fixture(scope="module")
def report_path(special_label_fit, special_label_table, tmp_path_factory):
    """Write a report on a tree and on a graded fit that is too short to pass its diagnostics."""
    path = tmp_path_factory.mktemp("report") / "report.html"
    graded_model = call_without_warnings(
        si.Ordinal, special_label_table, SPECIAL_LABEL_TREE.categories
    )
    graded_fit = call_without_warnings(graded_model.fit, seed=1, draws=30)
    fits = dict(zip(FIT_NAMES, (special_label_fit, graded_fit), strict=True))
    call_without_warnings(si.report, fits, path)
    return path


@pytest.fixture(scope="module")
def html(report_path):
    return report_path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "phrase",
    [
        "Comparison",
        "480 responses",
        "(missing)",
        "normal(0, 3)",
        "seed 1",
        "cmdstan 2.",
        "Do not rely on",
    ],
)
def test_report_contains_each_section(html, phrase):
    assert phrase in html


def test_report_escapes_labels_and_has_no_external_urls(html):
    assert not re.search(r"<script|<b>|<i>|<img src=x|https?://", html)


def test_report_figures_render_item_labels_verbatim(html):
    encoded_images = re.findall(r'<img alt="Item[^>]*base64,([^"]+)', html)
    images = [base64.b64decode(encoded) for encoded in encoded_images]
    item_figures = [svg for svg in images if set(SPECIAL_LABEL_ITEMS) <= extract_svg_texts(svg)]
    assert len(item_figures) == 4  # item effects and item-rest correlations, for each fit


def list_headings(html):
    return [html_module.unescape(text) for text in re.findall(r"<h2[^>]*>(.*)</h2>", html)]


def test_report_leads_with_warnings_and_the_findings_of_the_best_fit(html):
    best_name = html_module.unescape(re.search(r">(.*) predicts held-out", html)[1])
    results = ["Traits and reliability", "Items", "Checks", "Prior sensitivity"]
    expected = ["Comparison", *(f"{best_name}: {heading}" for heading in results)]
    headings = list_headings(html)
    assert headings[: len(expected)] == expected
    assert headings.index("Code") < headings.index(f"{best_name}: Diagnostics")
    assert html.index("Do not rely on the results of $a_b$") < html.index("<h2")


def test_report_explains_a_flag_and_names_the_item(tmp_path):
    """The fit is that of a Rasch model, and the last item's responses run against the others'."""
    tree = si.Tree.linear([0, 1])
    model = si.IRTree(pd.DataFrame([[0] * 6, [1] * 6], columns=list("abcdef")), tree)
    simulation = model.simulate({"b": 0, "sd_person": 2}, design=200, seed=1)
    table = simulation.data.assign(f=1 - simulation.data["f"])
    parameters = {name: simulation.parameters[name] for name in ("b", "sd_person", "r_person")}
    fit = build_synthetic_fit(call_without_warnings(si.IRTree, table, tree), parameters)
    call_without_warnings(fit.report, tmp_path / "report.html")
    pattern = r'"warning">Item-rest correlations: \d of 6 flagged \([a-e, ]*f\).*Check its keying'
    assert re.search(pattern, (tmp_path / "report.html").read_text(encoding="utf-8"))


def test_regression_report_states_its_effects_and_its_code_repeats_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"<b>": rng.normal(50, 10, 60), "g": [f"private{k % 6}" for k in range(60)]}
    )
    data["y"] = 0.2 * data["<b>"] + rng.normal(size=60)
    model = si.Model("y ~ `<b>` + (1 | g)", data, priors={"sd": "normal(0, 1)"})
    fit = call_without_warnings(model.fit, seed=3, draws=200)
    fit.report("first.html")
    html = (tmp_path / "first.html").read_text(encoding="utf-8")
    assert list_headings(html)[:3] == ["Covariate effects", "Variation", "Checks"]
    effect = fit.regression_effects(standardised=True)["mean"].iloc[0]
    assert f"&lt;b&gt; on y, {effect:.2f} [" in html
    assert "The conditional effect of `&lt;b&gt;`" in html
    assert "private" not in html

    script = html_module.unescape(re.search(r"<pre>(import .*?)</pre>", html, re.DOTALL)[1])
    call_without_warnings(exec, script, {"data": data})
    assert (tmp_path / "report.html").read_text(encoding="utf-8") == html


def test_report_explains_a_conflict_between_prior_and_data(tmp_path):
    model = si.StudentAbility(
        [9, 8, 10, 7], 10, pooling="complete", priors={"b": "normal(-2, 0.3)"}
    )
    call_without_warnings(model.fit(seed=1).report, tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "weaker prior: 1 of 1." in html
    assert "A prior-data conflict means" in html


@pytest.mark.slow
def test_report_renders_in_browser_without_errors_or_requests(report_path):
    from playwright.sync_api import sync_playwright

    events = []
    requested_urls = []
    with sync_playwright() as playwright:
        chromium_path = os.environ.get("CHROMIUM") or shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=chromium_path)
        page = browser.new_page()
        for event_name in ("console", "pageerror", "dialog", "requestfailed"):
            page.on(event_name, lambda event: events.append(event))
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(report_path.as_uri())

        header_texts = set(page.locator("th").all_inner_texts())
        assert {
            *SPECIAL_LABEL_ITEMS,
            *SPECIAL_LABEL_TREE.categories,
            *SPECIAL_LABEL_TREE.nodes,
            *FIT_NAMES,
        } <= header_texts
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert events == []
        resource_urls = [url for url in requested_urls if not url.startswith("data:")]
        assert resource_urls == [report_path.as_uri()]
        browser.close()


def build_identified_table():
    rng = np.random.default_rng(0)
    person_ids = [f"private{index}@example.org" for index in range(12)]
    table = pd.DataFrame(rng.integers(2, size=(12, 4)), person_ids, list("abcd")).astype(float)
    table.iloc[0] = np.nan
    return table


@pytest.mark.parametrize(
    "build_model",
    [
        lambda table: si.IRTree(table, si.Tree.linear([0, 1])),
        lambda table: si.IRTree(table.iloc[1:], si.Tree.linear([0, 1]), "item + person"),
        lambda table: si.IRTree(
            table.iloc[1:],
            si.Tree.linear([0, 1]),
            "length + person",
            item_data=pd.DataFrame({"length": [1, 2, 4, 8]}, table.columns),
            reference={"person": table.index[3]},
            priors={f"person[{table.index[4]}]": "normal(0, 1)"},
        ),
        lambda table: si.StudentAbility(table.sum(axis=1), 4, pooling="none"),
    ],
    ids=["varying_persons", "fixed_persons", "named_persons", "no_pooling"],
)
def test_report_names_the_link_scale_and_no_person(build_model, tmp_path):
    model = call_without_warnings(build_model, build_identified_table())
    # With so few draws the diagnostics fail, and their messages name the worst parameter.
    fit = call_without_warnings(model.fit, seed=1, draws=30)
    call_without_warnings(si.report, fit, tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "private" not in html
    assert "Do not rely on" in html
    assert ("on the logit scale" in html) == (fit.spec.pooling is None)
