"""The report, opened from its file in a real Chromium."""

import re

import pytest
from playwright.sync_api import expect

import mma_sim
from mma_sim.analysis.budgets import Budget
from tests.onnx_builder import OnnxBuilder
from tests.reports.browser import chromium
from tests.reports.networks import MARKUP, deep_network, small_network
from tests.small_models import with_unknown_operator

NAMES = [
    *(f"{MARKUP[2]}/to_c7x", "stem", MARKUP[0], MARKUP[1], "sum", "t4/from_c7x"),
    "softplus",
    *("t5/to_c7x_1", "head\\n1", "t6/from_c7x"),
]
WIDE, NARROW = {"width": 1366, "height": 768}, {"width": 400, "height": 800}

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
    page.locator("#row-1").click()
    page.get_by_role("complementary").get_by_role("button", name=MARKUP[1]).click()
    assert selected_name(page) == MARKUP[1]
    page.locator("#node-2").hover()
    assert page.text_content("#tip b") == MARKUP[0]
    assert page.title() == "<i>&amp; on tda4vm · mmasim"
    assert page.text_content("h1").startswith("<i>&amp; on tda4vm")
    assert (page.locator("img, i").count(), page.locator("script").count()) == (0, 2)


def test_every_view_selects_a_layer_and_shows_the_selection(open_report, small):
    page = open_report(small)
    assert selected_name(page) == NAMES[max(range(10), key=lambda index: small.layers[index].latency_us)]
    page.locator("#node-4").click()
    assert (selected_name(page), page.text_content("[aria-selected=true] .name")) == ("sum", "sum")
    page.locator("#fallbacks").get_by_role("button", name="softplus").click()
    assert page.get_attribute(".node.selected", "data-layer") == "6"
    page.locator("#roofline-chart .dot").nth(2).click(force=True)
    assert selected_name(page) == MARKUP[1]
    middles = [(start + end) / 2 / small.call_time_us for _, start, end in small.timeline.spans_us()]
    # The first task is a subgraph's copies, which leave the selection as it is.
    for chart, task, name in (
        ("#timeline-chart", 2, "stem"),
        ("#l3-chart", -1, NAMES[-1]),
        ("#l3-chart", 0, NAMES[-1]),
    ):
        plot_width = page.locator(chart).bounding_box()["width"] - 64
        page.locator(chart).click(position={"x": 58 + middles[task] * plot_width, "y": 40})
        assert selected_name(page) == name
    assert page.text_content("#tip b") == "Copies of subgraph 0"


def test_the_terms_add_up_to_the_layers_cycles(open_report, small):
    page = open_report(small)
    page.locator("#row-2").click()
    phases = {}
    for body in page.locator("#terms tbody").all():
        (title, total), *terms = [row.split("\t") for row in body.inner_text().strip().split("\n")]
        assert sum(number(term[3]) for term in terms) == pytest.approx(number(total), abs=len(terms))
        for _, count, each, cycles in terms:
            assert number(count) * number(each) == pytest.approx(number(cycles), rel=2e-3, abs=1)
        phases[title.split()[0]] = number(total)
    cycles = number(page.text_content("#terms tfoot td"))
    assert cycles == pytest.approx(small.layers[2].board_time_us * small.deployment.target.clock_mhz, abs=1)
    added = phases["Dispatch"] + phases["Setup"] + phases["Load"] + max(phases["Compute"], phases.get("Transfer", 0))
    assert added == pytest.approx(cycles, abs=3)
    assert f"{32 * 32 * 5 * 5 * 64 * 64:,}" in page.text_content("#details dl")


def test_the_table_sorts_and_filters(open_report, small):
    page = open_report(small)
    times_us = dict(zip(NAMES, (layer.latency_us for layer in small.layers), strict=True))
    by_time = sorted(times_us.values(), reverse=True)
    page.get_by_role("button", name="Time µs").click()
    assert [times_us[name] for name in row_names(page)] == pytest.approx(by_time, abs=0.002)
    page.keyboard.press("Enter")
    assert [times_us[name] for name in row_names(page)] == pytest.approx(by_time[::-1], abs=0.002)
    page.fill("#filter", "FUSED_relu 5x5")
    assert row_names(page) == [MARKUP[0]]
    page.fill("#filter", "")
    page.select_option("#filter-unit", "arm")
    assert row_names(page) == ["softplus"]
    page.fill("#filter", "nothing")
    page.locator("#layer-table").press("ArrowDown")
    assert page.text_content("#row-count").startswith("0 of 10 layers")


def test_the_keyboard_reaches_every_view(open_report, small):
    page = open_report(small)
    visited = []
    while "roofline-chart" not in visited:
        page.keyboard.press("Tab")
        visited.append(page.evaluate("document.activeElement.id"))
        assert len(visited) < 50
    for view in ("timeline-chart", "l3-chart", "roofline-chart", "layer-table", "graph-chart"):
        assert view in visited
        page.locator(f"#{view}").press("Home")
        page.keyboard.press("ArrowRight")
        only_convolutions = view == "roofline-chart"
        assert selected_name(page) == (MARKUP[0] if only_convolutions else "stem")
        page.keyboard.press("End")
        assert selected_name(page) == NAMES[-2 if only_convolutions else -1]


def test_the_timeline_is_to_scale_and_zooms_and_pans(open_report, small):
    page = open_report(small)

    def cursor(attribute):
        return float(page.get_attribute("#timeline-chart .cursor", attribute))

    page.locator("#row-4").click()
    chart = page.locator("#timeline-chart")
    width = cursor("width")
    assert width / (chart.bounding_box()["width"] - 64) == pytest.approx(
        small.layers[4].latency_us / small.call_time_us, 0.01
    )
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


def test_the_page_says_what_the_terminal_says(open_report, mmasim, tmp_path):
    model = small_network(tmp_path)
    estimate = mma_sim.estimate(model, tidl="8.6", arm_times_us={"softplus": 2500})
    terminal = " ".join(mmasim("estimate", model, "--tidl", "8.6", "--arm-time-us", "softplus=2500").stdout.split())
    page = open_report(estimate)
    shown = page.locator(".figures > div, #breakdown-legend li").all_text_contents()
    assert len(shown) == 12
    assert [text for text in shown if " ".join(text.split()).replace("µs", "us") not in terminal] == []
    assert page.text_content("#file-problems p") in terminal.replace("`", "")  # opset 17 is too new
    assert page.locator("#fallback-1 b").text_content() == "2.50 ms on the Arm cores"
    assert page.locator("#verdict").count() == 0


def test_a_fallback_has_a_time_and_gets_a_verdict(open_report, small):
    page = open_report(small, Budget(max_latency_ms=1000))
    assert page.text_content("#verdict-text h2") == "Fits the budget"
    page.locator("#row-6").click()
    assert number(page.text_content("#details .headline b").split()[0]) == pytest.approx(small.arm_time_us, abs=0.06)
    assert number(page.text_content("#terms tfoot td")) == pytest.approx(1000 * small.arm_time_us, abs=1)


def test_unknown_work_passes_no_time_budget(open_report, tmp_path):
    page = open_report(with_unknown_operator(tmp_path / "unknown.onnx"), Budget(max_time_ms=1000))
    assert page.text_content("#verdict-text h2") == "Not shown to fit the budget"
    assert page.text_content("#headlines dd").startswith("at least")


def test_a_pass_that_a_board_could_undo_is_not_shown_as_safe(open_report, small):
    limit_ms = (small.board_time_us + 1) / 1e3
    page = open_report(small, Budget(max_time_ms=limit_ms))
    assert page.text_content("#verdict-text h2") == "Probably fits the budget"
    assert page.get_attribute("#verdict-text", "class") == "unsure"
    page = open_report(small, Budget(max_time_ms=limit_ms, confident=True))
    assert page.text_content("#verdict-text h2") == "Misses the budget"


def test_advice_is_listed_and_leads_to_its_layers(open_report):
    estimate = mma_sim.estimate("lmffnet")
    page = open_report(estimate, Budget(max_weight_kb=1))
    assert page.text_content("#verdict-text h2") == "Misses the budget"
    suggestions = mma_sim.advise(estimate).suggestions
    assert page.locator("#advice h3").all_text_contents() == [suggestion.title for suggestion in suggestions]
    card = page.locator("#advice-1")
    card.locator("details").evaluate("details => details.open = true")
    card.locator(".layer-link").first.click()
    assert page.get_attribute("#layer-advice a", "href") == "#advice-1"
    heats = page.evaluate(
        "[...document.querySelectorAll('.node:not(.input)')].map(n => [+n.dataset.layer, n.classList[1]])"
    )
    by_time = [heat for _, heat in sorted(heats, key=lambda item: estimate.layers[item[0]].latency_us)]
    assert by_time == sorted(by_time)
    assert len(set(by_time)) > 2


def test_a_narrow_window_never_scrolls_sideways(open_report, small):
    page = open_report(small, Budget(fps=30), window=NARROW)
    expect(page.locator("#details")).to_be_hidden()
    page.locator("#row-1 .name").click()
    expect(page.locator("#causes")).to_be_in_viewport()
    assert page.locator("#row-1").bounding_box()["y"] < page.locator("#details").bounding_box()["y"]
    assert page.evaluate("[document.documentElement.scrollWidth, details.scrollWidth]") == [400, 400]
    page.keyboard.press("Escape")
    expect(page.locator("#details")).to_be_hidden()


def test_at_2000_layers_only_what_is_in_view_is_built(open_report, tmp_path):
    estimate = mma_sim.estimate(deep_network(tmp_path, 2000))
    count = len(estimate.layers)  # with the conversions
    page = open_report(estimate, Budget(min_layers=1))
    assert page.text_content("#row-count").startswith(f"{count:,} of {count:,} layers")
    page.locator("#layer-table").press("End")
    expect(page.locator(f"#row-{count - 1}")).to_be_in_viewport()
    assert page.get_attribute(".node.selected", "data-layer") == str(count - 1)
    page.keyboard.press("PageUp")
    page.keyboard.press("PageUp")
    numbers = [int(text) for text in page.locator("#table-rows > * > :first-child").all_text_contents()]
    assert numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    assert count - 20 in numbers
    assert len(numbers) < 60
    assert page.locator(".node").count() < 1000
    assert page.locator("#timeline-chart *").count() < 100


@pytest.mark.parametrize("op", ["Identity", "Relu"])
def test_a_graph_with_nothing_to_draw_says_so(open_report, tmp_path, op):
    net = OnnxBuilder()
    page = open_report(net.save(tmp_path / "bare.onnx", net.op(op, net.input((1, 4, 8, 8)))))
    assert "No convolution or matrix product" in page.text_content("main")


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


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Names and shapes that look like kernels and dilations, long names that differ early, and an L3 overflow."""
    net = OnnxBuilder()
    x = net.conv(net.input((1, 3, 320, 320)), 3, 192, kernel=1, name="pointwise")
    x = net.conv(x, 192, 192, stride=2, name="head4_1x1")
    x = net.conv(x, 192, 192, group=192, dilations=[4, 4], name="dilated")
    for branch in "ab":
        x = net.op("Relu", net.conv(x, 192, 192, name=f"/model/{branch}{'/block.0' * 12}/Conv"))
    pooled = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, name="conv_pool")
    return mma_sim.estimate(net.save(tmp_path_factory.mktemp("mixed") / "mixed.onnx", pooled))


def test_each_word_of_the_filter_tests_one_thing(open_report, mixed):
    page, side = open_report(mixed), mixed.outputs[0].shape[-1]
    for words, expected in {
        "conv 1x1": ["pointwise"],
        "1x1": ["pointwise"],
        "d4": ["dilated"],
        "name:d4": ["head4_1x1"],
        "CONV  s2": ["head4_1x1"],
        "depthwise": ["dilated"],
        f"maxp {side}\u00d7{side}": ["conv_pool"],
        "conv 192x320": ["pointwise"],
        "20x20": [],
    }.items():
        page.fill("#filter", words)
        assert (words, row_names(page)) == (words, expected)


def test_after_back_the_table_is_filtered_as_the_boxes_say(open_report, mixed):
    page = open_report(mixed)
    page.locator("#filter").press_sequentially("s2")
    page.select_option("#filter-unit", "mma")
    page.goto("about:blank")
    page.go_back()
    expect(page.locator("#filter")).to_have_value("s2")
    expect(page.locator("#table-rows .name")).to_have_text(["head4_1x1"])


def test_l3_overflow_is_a_number_and_its_layers_are_listed(open_report, mixed):
    page = open_report(mixed)
    # The pointwise layer's output and the next one's are live together, and tensors may take 5,952 kB.
    overflow = f"{192 * (320**2 + 160**2) // 1024 - 5952:,}"
    assert page.text_content("#overflow b") == f"{overflow} kB"
    page.get_by_role("button", name="List them").click()
    assert len(row_names(page)) == sum(layer.overflow_bytes > 0 for layer in mixed.layers) < len(mixed.layers)
    assert page.text_content("#table-rows > :first-child > :last-child") == overflow
    assert f"L3 overflow{overflow} kB" in page.text_content("#details dl")
    page.select_option("#filter-cause", "spilling")
    assert "pointwise" in row_names(page)


def test_long_names_are_shown_whole(open_report, mixed):
    page = open_report(mixed)
    assert max(map(len, row_names(page))) > 100
    is_cut = "name => name.scrollWidth > name.clientWidth || name.offsetHeight > name.parentNode.clientHeight - 10"
    assert not any(page.locator("#table-rows .name").evaluate_all(f"names => names.map({is_cut})"))
    assert page.evaluate("tableBox.scrollWidth <= tableBox.clientWidth")


def test_advice_gives_its_effect_on_every_budget_and_marks_its_layers(open_report, mixed):
    budget = Budget(max_time_ms=0.8 * mixed.board_time_us / 1e3, max_weight_kb=900, max_l3_kb=1000)
    page = open_report(mixed, budget)
    pruning = next(each for each in mma_sim.advise(mixed).suggestions if each.change == "prune")
    card = page.locator("#advice .cards > li", has=page.locator("h3", has_text=pruning.title))
    effects = [" ".join(text.split()) for text in card.locator(".effects > div").all_text_contents()]
    weights_kb = (mixed.weight_bytes + pruning.weight_bytes_change) / 1024
    assert effects[1].startswith(f"Weights {weights_kb:,.1f} kB (-")
    assert effects[1].endswith(f"pass: {900 - weights_kb:,.1f} kB under the limit")
    assert effects[0].startswith("Board time") and re.fullmatch("L3 memory .* FAIL: .* over the limit", effects[2])
    card.get_by_role("button", name="Mark in the table and graph").click()
    assert "192 to 127 channels" in page.locator("#table-rows .change").all_text_contents()
    marked = [row.get_attribute("data-layer") for row in page.locator("#table-rows > *").all()]
    assert [node.get_attribute("data-layer") for node in page.locator(".node.marked").all()] == marked
    page.uncheck("#filter-marked")
    assert len(marked) == page.locator("#table-rows > .marked").count() < len(row_names(page))


def test_a_plans_margin_is_on_the_figure_that_it_prints(open_report, mixed, mmasim):
    limit_ms = round(0.8 * mixed.board_time_us / 1e3, 3)
    page = open_report(mixed, Budget(max_time_ms=limit_ms))
    terminal = " ".join(mmasim("advise", mixed.graph.source_files[0], "--max-time-ms", limit_ms).stdout.split())
    for text in (page.text_content("#advice-1"), terminal):
        value, margin = re.search(r"board time is (\S+) ms, (\S+) ms under the limit", text).groups()
        assert number(value) + number(margin) == pytest.approx(limit_ms, abs=0.0011)


def test_the_panel_says_why_a_layer_is_slow_and_links_to_its_advice(open_report):
    page = open_report(
        mma_sim.estimate("mmanet", start="l3_aspp.branches.3.depthwise.conv", end="l3_aspp.branches.3.depthwise.act")
    )
    assert re.match(r"\d+% dilation", page.text_content("#causes li"))
    page.locator("#layer-advice").get_by_role("link", name="Merge narrow conv groups").click()
    expect(page.locator(":target h3")).to_have_text("Merge narrow conv groups")
    expect(page.locator(":target")).to_be_in_viewport()


def test_the_slowest_layer_is_in_view_on_load(open_report):
    page = open_report(mma_sim.estimate("mmanet", target="am62a", arm_times_us={"resize_1": 9000}, deny=["resize_1"]))
    assert int(page.get_attribute("[aria-selected=true]", "data-layer")) > 100
    for box, mark in (("#layer-table", "[aria-selected=true]"), ("#graph-chart", ".node.selected")):
        outer, inner = page.locator(box).bounding_box(), page.locator(mark).bounding_box()
        assert outer["y"] < inner["y"] < outer["y"] + outer["height"] - inner["height"]


def test_the_keyboard_pans_and_reaches_and_scrolls_the_panel(open_report, mixed):
    page = open_report(mixed, window={"width": 1366, "height": 400})
    name, chart = selected_name(page), page.locator("#timeline-chart")
    chart.press("+")
    chart.press("+")
    start_ns = page.evaluate("view.startNs")
    chart.press("Shift+ArrowRight")
    assert page.evaluate("view.startNs") > start_ns
    chart.press("Enter")
    expect(page.locator("#details")).to_be_focused()
    page.keyboard.press("PageDown")
    expect(page.locator("#details-name")).not_to_be_in_viewport()
    assert selected_name(page) == name
    page.keyboard.press("ArrowRight")
    assert selected_name(page) != name
    page.keyboard.press("Escape")
    expect(chart).to_be_focused()
