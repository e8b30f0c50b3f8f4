import json
from dataclasses import replace
from pathlib import Path

import pytest

import mma_sim
from mma_sim.calibration import validation as validating
from mma_sim.calibration.fitting import ConstantFitter, Fit, unknowns_near
from mma_sim.calibration.measurements import measured_deployment, measured_graph, published_rows
from mma_sim.calibration.refit import refit_published
from mma_sim.cost_models.conv_forms import choose_conv_form
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.targets.constants import CONSTANTS
from mma_sim.targets.published_fit import shipped_fit


@pytest.fixture(scope="module")
def refitted():
    return refit_published()


@pytest.fixture(scope="module", autouse=True)
def fit_only_once(refitted):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(validating, "refit_published", lambda: refitted)
        yield


@pytest.fixture(scope="module")
def validation(fit_only_once):
    return mma_sim.validate()


def summary_of(validation, group):
    (summary,) = (item for item in validation.summaries if item.group == group and item.in_fit)
    return summary


@pytest.mark.parametrize(
    ("source", "measurements", "mean_limit", "held_out_limit"),
    [
        ("board latencies", 87, 0.07, 0.08),
        ("simulator times", 12, 0.09, 0.15),
        ("Arm latencies", 19, 0.12, 0.2),
        ("paper layers", 17, 0.04, 0.06),
    ],
)
def test_errors_are_within_their_limits(validation, source, measurements, mean_limit, held_out_limit):
    summary = summary_of(validation, source)
    assert summary.measurements == measurements
    assert summary.mean_error <= mean_limit
    assert summary.mean_error < summary.held_out_mean_error <= held_out_limit


@pytest.mark.parametrize("group", ["board latencies", "SDK 8 and 9", "SDK 10 and 11", "Arm latencies"])
def test_held_out_latencies_have_no_bias_and_their_intervals_hold_four_in_five(validation, group):
    summary = summary_of(validation, group)
    assert abs(summary.held_out_bias) < 0.03
    assert 0.8 <= summary.coverage <= 0.95


def test_mmanet_is_reported_and_in_no_fit(validation):
    (item,) = (item for item in validation.comparisons if item.name == "mmanet")
    assert (item.in_fit, item.published_us) == (False, 6741)
    assert item.held_out_us == pytest.approx(item.predicted_us)


@pytest.mark.parametrize("row", [row for row in published_rows("paper_layers") if row["chosen"]][::2])
def test_the_papers_five_choices(row):
    width, height, *rest = (int(row[key]) for key in ("width", "height", "channels", "out_channels", "stride"))
    assert choose_conv_form((width, height), *rest).decision == row["chosen"]


def test_validation_predicts_what_estimate_does_and_boards_ran_those_networks_whole(validation):
    totals = {"board_call": "call_time_us", "board_c7x": "board_time_us", "perfsim": "time_us"}
    for row, item in zip(published_rows("networks"), validation.comparisons, strict=False):
        estimate = estimate_graph(measured_graph(row["network"]), measured_deployment(row))
        assert item.predicted_us == pytest.approx(getattr(estimate, totals[row["kind"]]), rel=2e-3)
        assert estimate.subgraph_count == (4 if row["network"].startswith("lraspp") else 1)


def test_the_shipped_constants_are_the_fit_and_none_sits_on_a_bound(refitted):
    """If this fails after a change to the compiler or the cost model, run `make fit`."""
    shipped = shipped_fit()
    assert shipped.values == pytest.approx(refitted.fit.values, rel=0.02)
    assert shipped.error_band == pytest.approx(refitted.fit.error_band, abs=0.003)
    for name, limits in CONSTANTS.items():
        assert 1.02 * limits.low < shipped.values[name] < 0.98 * limits.high


def test_a_constant_that_one_family_sets_is_named(validation):
    assert validation.sole_sources["strided_group_cycles"] == "regnet"
    assert "mma_step_cycles" not in validation.sole_sources


def test_a_fit_finds_a_known_change_and_ignores_the_group_held_out(refitted):
    observations = [item.observation for item in refitted.measurements if item.source == "paper layers"]
    unknowns = unknowns_near(observations[0].deployment.constants, 1)
    times_us = ConstantFitter(observations, unknowns).predict_us(Fit({"mma_step_cycles": 2}))
    observations = [replace(item, time_us=time_us) for item, time_us in zip(observations, times_us, strict=True)]
    outliers = [replace(item, group="wrong", time_us=3 * item.time_us) for item in observations * 2]
    fit = ConstantFitter(observations + outliers, unknowns).fit("wrong")
    assert fit.constants["mma_step_cycles"] == pytest.approx(2, rel=0.02)


def test_the_command_shows_every_time_on_request_and_draws_a_plot(mmasim, validation):
    text = mmasim("validate", "--all", "-o", "errors.svg").stdout
    assert all(f"{item.published_us:,.1f}" in text for item in validation.comparisons)
    assert all(heading in text for heading in ("by SoC", "by release", "by family", "Bias", "In range"))
    assert "yolox" in Path("errors.svg").read_text()


def test_the_command_narrows_to_a_soc_and_a_group_of_releases(mmasim):
    document = json.loads(mmasim("validate", "--target", "J722S", "--tidl", "10.1", "--format", "json").stdout)
    assert {(row["soc"], row["releases"]) for row in document["comparisons"]} == {("am67a", "SDK 10 and 11")}
    assert "no published time" in mmasim("validate", "--target", "am67a", "--tidl", "8.6", status=2).stderr
