from dataclasses import replace

import pytest

import mma_sim
from mma_sim.calibration.fitting import Fit, Problem, unknowns_near
from mma_sim.calibration.measurements import measured_graph, published_measurements, published_rows
from mma_sim.calibration.validation import refit
from mma_sim.cost_models.conv_forms import choose_conv_form
from mma_sim.reports.validation import print_validation
from mma_sim.targets import load_target
from mma_sim.targets.constants import CONSTANTS


@pytest.fixture(scope="module")
def validation():
    return mma_sim.validate()


@pytest.mark.parametrize(
    ("source", "soc", "figures", "mean_limit", "left_out_limit"),
    [
        ("paper layers", "tda4vm", 17, 0.04, 0.06),
        ("board calls", "tda4vm", 9, 0.07, 0.10),
        ("paper networks", "tda4vm", 5, 0.08, 0.12),
        ("board calls", "am68a", 5, 0.06, 0.08),
        ("board calls", "am69a", 4, 0.06, 0.08),
        ("board calls", "am62a", 8, 0.12, 0.15),
    ],
)
def test_errors_are_within_their_limits(validation, source, soc, figures, mean_limit, left_out_limit):
    (summary,) = (item for item in validation.summaries if (item.source, item.soc, item.in_fit) == (source, soc, True))
    assert summary.figures == figures
    assert summary.mean_error <= mean_limit
    assert summary.mean_error < summary.left_out_mean_error <= left_out_limit
    assert load_target(soc).error_band >= round(summary.left_out_mean_error, 3)


def test_no_layer_of_the_paper_is_ten_percent_off_and_nor_is_mmanet(validation):
    items = [item for item in validation.comparisons if item.source == "paper layers" or item.name == "mmanet"]
    assert max(abs(item.error) for item in items) < 0.1
    assert not items[-1].in_fit


@pytest.mark.parametrize("row", [row for row in published_rows("paper_layers") if row["chosen"]][::2])
def test_the_papers_five_choices(row):
    width, height, *rest = (int(row[key]) for key in ("width", "height", "channels", "out_channels", "stride"))
    assert choose_conv_form((width, height), *rest).decision == row["chosen"]


def test_validation_predicts_what_estimate_does(validation):
    for row in published_rows("networks"):
        key = ("board calls", row["soc"], row["network"])
        (item,) = (item for item in validation.comparisons if (item.source, item.soc, item.name) == key)
        call_time_us = mma_sim.estimate(measured_graph(row["network"]), target=row["soc"]).call_time_us
        assert item.predicted_us == pytest.approx(call_time_us + 1e3 * float(row["tail_ms"]), rel=1e-4)


def test_the_report_shows_every_figure(validation, capsys):
    print_validation(validation)
    text = capsys.readouterr().out
    assert all(f"{item.published_us:,.1f}" in text for item in validation.comparisons)


def test_the_shipped_constants_are_the_fit_and_none_sits_on_a_bound():
    """If this fails after a change to the cost model, run `make fit`."""
    shipped = load_target("am62a")
    refitted, _ = refit(shipped)
    assert dict(shipped.constants) == pytest.approx(refitted.constants, rel=0.02)
    assert shipped.error_band == pytest.approx(refitted.error_band, abs=0.003)
    for name, limits in CONSTANTS.items():
        assert limits.low == limits.high or 1.02 * limits.low < shipped.constants[name] < 0.98 * limits.high


def test_a_fit_finds_a_known_change_and_ignores_the_group_left_out():
    observations = [item.observation for item in published_measurements() if item.source == "paper layers"]
    unknowns = unknowns_near(observations[0].target.constants, 1)
    times_us = Problem(observations, unknowns).predict_us(Fit({"mma_step_cycles": 2}))
    observations = [replace(item, time_us=time_us) for item, time_us in zip(observations, times_us, strict=True)]
    outliers = [replace(item, group="wrong", time_us=3 * item.time_us) for item in observations * 2]
    fit = Problem(observations + outliers, unknowns).fit("wrong")
    assert fit.constants["mma_step_cycles"] == pytest.approx(2, rel=0.02)
