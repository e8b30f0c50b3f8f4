"""The report, opened from its file in a real Chromium."""

import re

import pytest
from playwright.sync_api import expect

import mma_sim
from mma_sim.analysis.budgets import Budget
from tests.onnx_builder import OnnxBuilder
from tests.reports.browser import chromium
from tests.reports.networks import MARKUP, deep_network, small_network

NAMES = ["stem", MARKUP[0], MARKUP[1], "sum", "softplus", "head\\n1"]
WIDE, NARROW = {"width": 1400, "height": 900}, {"width": 400, "height": 800}

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def tab():
    with chromium() as browser:
        yield browser.new_page()


@pytest.fixture
def open_report(tab, tmp_path):
    """Writes and opens a report. The test fails if the page logs anything or asks for any other file."""
    faults = []
    path = tmp_path / "report.html"
    listeners = {
        "pageerror": lambda error: faults.append(str(error)),
        "console": lambda message: faults.append(message.text),
        "request": lambda request: request.url == path.as_uri() or faults.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_page(estimate, budget=None, window=WIDE):
        mma_sim.report(estimate, path, budget)
        tab.set_viewport_size(window)
        tab.goto(path.as_uri())
        return tab

    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return mma_sim.estimate(small_network(tmp_path_factory.mktemp("small"), "<i>&amp;.onnx"))


def selected_name(page):
    return page.text_content("#details-name")


def row_names(page):
    return page.locator("#table-rows .name").all_text_contents()


def number(text):
    return float(text.replace(",", ""))


def test_names_that_hold_markup_stay_text(open_report, small):
    page = open_report(small)
    assert row_names(page) == NAMES
    page.locator("#row-0").click()
    assert f"{MARKUP[2]} (input)" in page.text_content("#details dl")
    page.get_by_role("complementary").get_by_role("button", name=MARKUP[1]).click()
    assert selected_name(page) == MARKUP[1]
    page.locator("#node-1").hover()
    assert page.text_content("#tip b") == MARKUP[0]
    assert page.title() == "<i>&amp; on tda4vm · mmasim"
    assert page.text_content("h1").startswith("<i>&amp; on tda4vm")
    assert (page.locator("img, i").count(), page.locator("script").count()) == (0, 2)


def test_every_view_selects_a_layer_and_shows_the_selection(open_report, small):
    page = open_report(small)
    assert selected_name(page) == NAMES[max(range(6), key=lambda index: small.layers[index].cycles)]
    page.locator("#node-3").click()
    assert (selected_name(page), page.text_content("[aria-selected=true] .name")) == ("sum", "sum")
    page.locator("#fallbacks").get_by_role("button", name="softplus").click()
    assert page.get_attribute(".node.selected", "data-layer") == "4"
    page.locator("#roofline-chart .dot").nth(2).click(force=True)
    assert selected_name(page) == MARKUP[1]
    for chart, x, name in (("#timeline-chart", 54, "stem"), ("#l3-chart", -8, NAMES[-1])):
        page.locator(chart).click(position={"x": x % page.locator(chart).bounding_box()["width"], "y": 40})
        assert selected_name(page) == name


def test_the_terms_add_up_to_the_layers_cycles(open_report, small):
    page = open_report(small)
    page.locator("#row-1").click()
    phases = {}
    for body in page.locator("#terms tbody").all():
        (title, total), *terms = [row.split("\t") for row in body.inner_text().strip().split("\n")]
        assert sum(number(term[3]) for term in terms) == pytest.approx(number(total), abs=len(terms))
        for _, count, each, cycles in terms:
            assert number(count) * number(each) == pytest.approx(number(cycles), rel=2e-3, abs=1)
        phases[title.split()[0]] = number(total)
    cycles = number(page.text_content("#terms tfoot td"))
    assert cycles == small.layers[1].cycles
    added = phases["Setup"] + phases["Fill"] + max(phases["Compute"], phases.get("Transfer", 0))
    assert added == pytest.approx(cycles, abs=2)
    assert f"{32 * 32 * 5 * 5 * 64 * 64:,}" in page.text_content("#details dl")


def test_the_table_sorts_and_filters(open_report, small):
    page = open_report(small)
    by_time = [NAMES[index] for index in sorted(range(6), key=lambda index: -small.layers[index].cycles)]
    page.get_by_role("button", name="Time µs").click()
    assert row_names(page) == by_time
    page.keyboard.press("Enter")
    assert row_names(page) == by_time[::-1]
    page.fill("#filter", "FUSED_relu 5x5")
    assert row_names(page) == [MARKUP[0]]
    page.fill("#filter", "")
    page.select_option("#filter-unit", "arm")
    assert row_names(page) == ["softplus"]
    page.fill("#filter", "nothing")
    page.locator("#layer-table").press("ArrowDown")
    assert page.text_content("#row-count").startswith("0 of 6 layers")


def test_the_keyboard_reaches_every_view(open_report, small):
    page = open_report(small)
    visited = []
    while "graph-chart" not in visited:
        page.keyboard.press("Tab")
        visited.append(page.evaluate("document.activeElement.id"))
        assert len(visited) < 50
    for view in ("timeline-chart", "l3-chart", "roofline-chart", "layer-table", "graph-chart"):
        assert view in visited
        page.locator(f"#{view}").press("Home")
        page.keyboard.press("ArrowRight")
        assert selected_name(page) == MARKUP[0]
        page.keyboard.press("End")
        assert selected_name(page) == NAMES[-1]


def test_the_timeline_is_to_scale_and_zooms_and_pans(open_report, small):
    page = open_report(small)

    def cursor(attribute):
        return float(page.get_attribute("#timeline-chart .cursor", attribute))

    page.locator("#row-3").click()
    chart = page.locator("#timeline-chart")
    width = cursor("width")
    assert width / (chart.bounding_box()["width"] - 58) == pytest.approx(small.layers[3].cycles / small.cycles, 0.01)
    chart.press("+")
    assert cursor("width") == pytest.approx(2 * width, abs=0.1)
    before, place = cursor("x"), chart.bounding_box()
    page.mouse.move(place["x"] + 300, place["y"] + 30)
    page.mouse.down()
    page.mouse.move(place["x"] + 280, place["y"] + 30)
    page.mouse.up()
    assert (cursor("x"), selected_name(page)) == (pytest.approx(before - 20, abs=0.1), "sum")
    assert page.get_attribute("#l3-chart .cursor", "x") == page.get_attribute("#timeline-chart .cursor", "x")
    page.get_by_role("button", name="Fit").click()
    assert cursor("width") == width


def test_a_lower_bound_passes_no_time_budget_until_the_arm_time_is_given(open_report, small):
    page = open_report(small, Budget(max_time_ms=1000))
    assert page.text_content("#verdict-text h2") == "Not shown to fit the budget"
    assert page.text_content("#figures dd").startswith("≥")
    assert page.text_content("#fallbacks h3") == "Softplus"
    page = open_report(mma_sim.estimate(small.graph, arm_times_us={"softplus": 250}), Budget(max_time_ms=1000))
    assert page.text_content("#verdict-text h2") == "Fits the budget"
    page.locator("#row-4").click()
    assert page.text_content("#details .headline b") == "250.0 µs"


def test_a_pass_that_a_board_could_undo_is_not_shown_as_safe(open_report):
    estimate = mma_sim.estimate("mmanet")
    page = open_report(estimate, Budget(max_time_ms=(estimate.time_us + 1) / 1e3))
    assert page.text_content("#verdict-text h2").endswith("but not with a board's dispatch time")
    assert page.get_attribute("#verdict-text", "class") == "unsure"


def test_advice_is_listed_and_leads_to_its_layers(open_report):
    estimate = mma_sim.estimate("lmffnet")
    page = open_report(estimate, Budget(max_weight_kb=1))
    assert page.text_content("#verdict-text h2") == "Misses the budget"
    suggestions = mma_sim.advise(estimate).suggestions
    assert page.locator("#advice h3").all_text_contents() == [suggestion.title for suggestion in suggestions]
    page.locator("#advice li", has_text=suggestions[0].title).locator(".layer-link").first.dispatch_event("click")
    assert suggestions[0].layers[0] in page.text_content("#details dl")
    heats = page.evaluate(
        "[...document.querySelectorAll('.node:not(.input)')].map(n => [+n.dataset.layer, n.classList[1]])"
    )
    by_time = [heat for _, heat in sorted(heats, key=lambda item: estimate.layers[item[0]].cycles)]
    assert by_time == sorted(by_time)
    assert len(set(by_time)) > 2


def test_a_narrow_window_never_scrolls_sideways(open_report, small):
    page = open_report(small, window=NARROW)
    expect(page.locator("#details")).to_be_hidden()
    page.locator("#row-1 .name").click()
    expect(page.locator("#terms")).to_be_in_viewport()
    assert page.locator("#row-1").bounding_box()["y"] < page.locator("#details").bounding_box()["y"]
    assert page.evaluate("[document.documentElement.scrollWidth, details.scrollWidth]") == [400, 400]
    page.keyboard.press("Escape")
    expect(page.locator("#details")).to_be_hidden()


def test_at_2000_layers_only_what_is_in_view_is_built(open_report, tmp_path):
    page = open_report(mma_sim.estimate(deep_network(tmp_path, 2000)), Budget(min_layers=1))
    assert page.text_content("#row-count").startswith("2,000 of 2,000 layers")
    page.locator("#layer-table").press("End")
    expect(page.locator("#row-1999")).to_be_in_viewport()
    assert page.get_attribute(".node.selected", "data-layer") == "1999"
    page.keyboard.press("PageUp")
    page.keyboard.press("PageUp")
    numbers = [int(text) for text in page.locator("#table-rows > * > :first-child").all_text_contents()]
    assert numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    assert 1980 in numbers
    assert len(numbers) < 60
    assert page.locator(".node").count() < 1000
    assert page.locator("#timeline-chart *").count() < 100


@pytest.mark.parametrize(("op", "text"), [("Identity", "has no layers"), ("Relu", "No convolution or matrix product")])
def test_a_graph_with_nothing_to_draw_says_so(open_report, tmp_path, op, text):
    net = OnnxBuilder()
    page = open_report(net.save(tmp_path / "bare.onnx", net.op(op, net.input((1, 4, 8, 8)))))
    assert text in page.text_content("main")


def test_the_command_writes_one_file_and_keeps_its_inputs(mmasim, tmp_path):
    model = small_network(tmp_path)
    (tmp_path / "budget.toml").write_text("max_time_ms = 0.001\n")
    result = mmasim("report", model, "--target", "AM62A", "--bits", 16, "--budget", "budget.toml", "-o", "out.html")
    assert (result.stdout, result.stderr) == ("", "Wrote out.html\n")
    text = (tmp_path / "out.html").read_text()
    assert "small on am62a, 16-bit" in text
    assert "Misses the budget" in text
    assert not re.search(r'(src|href)="(?!#|data:)', text)
    for source in (model, "budget.toml"):
        assert "it is an input" in mmasim("report", model, "--budget", "budget.toml", "-o", source, status=2).stderr
    assert "does not exist" in mmasim("report", model, "-o", "missing/out.html", status=2).stderr
