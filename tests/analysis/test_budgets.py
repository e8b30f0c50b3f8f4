import itertools
import random

import pytest

import mma_sim
from mma_sim import PAPER_BUDGET, Budget, InputError, Workload, check
from mma_sim.analysis.load import Streams, busiest, place_cameras
from mma_sim.targets import load_target
from tests.small_models import chain, with_arm_layers


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return chain(tmp_path_factory.mktemp("budgets") / "chain.onnx", layers=3)


@pytest.fixture(scope="module")
def estimate(model):
    return mma_sim.estimate(model)


def by_name(verdict):
    return {item.budget: item for item in verdict.checks}


def test_the_papers_budget_has_the_limits_of_its_table_2(model):
    verdict = check(model)
    checks = by_name(verdict)
    assert verdict.uses_paper_budget
    assert checks["frame time"].limit == pytest.approx(7.083, abs=1e-3)
    assert checks["weights"].limit == pytest.approx(4761.6)
    assert (checks["layers"].value, checks["layers"].limit) == (3, 151)
    assert verdict.summary == "fail: layers"
    assert not verdict


@pytest.mark.parametrize(
    ("budget", "target", "limit_ms"),
    [
        (Budget(fps=25), "tda4vm", 40),
        (Budget(cameras=4), "tda4vm", 12.5),
        (Budget(cameras=5, fps=20), "tda4vm", 10),
        (Budget(cameras=5, fps=20, max_load="50%"), "tda4vm", 5),
        (Budget(cameras=5, fps=20), "am69a", 25),  # two of the five share a core
        (Budget(fps=25), "am69a", 40),  # one camera stays on one core
        (Budget(fps=25, max_time_ms=3), "tda4vm", 3),
    ],
)
def test_time_limits(budget, target, limit_ms):
    assert budget.time_limit_us(load_target(target)) == pytest.approx(limit_ms * 1e3)


def test_only_what_is_asked_for_applies(estimate):
    assert list(by_name(check(estimate, Budget(min_layers=3)))) == ["layers"]
    assert list(by_name(check(estimate, Budget(fps=1)))) == ["frame time", "DDR"]
    assert Budget(min_layers=3).time_limit_us(estimate.deployment.target) is None


@pytest.mark.parametrize(
    ("key", "name", "value"), [("max_weight_kb", "weights", 3 * 9248 / 1024), ("max_l3_kb", "L3", 2 * 600)]
)
def test_a_size_passes_at_its_limit_and_fails_just_past_it(estimate, key, name, value):
    assert by_name(check(estimate, Budget(**{key: value})))[name].margin == 0
    assert check(estimate, Budget(**{key: value})).passed
    assert check(estimate, Budget(**{key: value - 0.01})).summary == f"fail: {name}"
    assert check(estimate, Budget(**{key: 2 * value})).checks[0].margin == pytest.approx(0.5)


def test_the_l3_budget_counts_maps_that_spill(model, tmp_path):
    (tmp_path / "small.toml").write_text('base = "tda4vm"\nl3_kb = 512')
    estimate = mma_sim.estimate(model, target=tmp_path / "small.toml")
    assert check(estimate, Budget(max_l3_kb=512)).checks[0].value == 1200


def test_latency_is_the_call_time(estimate):
    between_ms = (estimate.time_us + estimate.call_time_us) / 2e3
    assert check(estimate, Budget(max_time_ms=between_ms)).passed
    assert not check(estimate, Budget(max_latency_ms=between_ms)).passed


@pytest.mark.parametrize(
    ("bands", "passed", "close"), [(3, True, False), (0.5, True, True), (-0.5, False, True), (-1.2, False, False)]
)
def test_a_margin_inside_the_error_band_is_marked(model, tmp_path, bands, passed, close):
    (tmp_path / "board.toml").write_text('base = "tda4vm"\nerror_band = 0.1')
    estimate = mma_sim.estimate(model, target=tmp_path / "board.toml")
    verdict = check(estimate, Budget(max_time_ms=estimate.time_us / 1e3 * (1 + 0.1 * bands)))
    assert (verdict.passed, verdict.within_error_band) == (passed, close)


@pytest.mark.parametrize("copies", [1, 2])
def test_a_pass_that_dispatch_would_undo_is_marked(estimate, copies):
    def verdict(dispatches):
        slot_us = copies * (estimate.time_us + dispatches * estimate.dispatch_time_us)
        return check([estimate] * copies, Budget(fps=1e6 / slot_us))

    assert verdict(0.5).passed
    assert verdict(0.5).fails_with_dispatch
    assert not verdict(1.5).fails_with_dispatch


@pytest.mark.parametrize("key", ["fps", "max_time_ms", "max_latency_ms"])
def test_no_time_budget_passes_on_a_lower_bound(tmp_path, key):
    path = with_arm_layers(tmp_path / "arm.onnx")
    loose, tight = (Budget(fps=1), Budget(fps=1e6)) if key == "fps" else (Budget(**{key: 1e3}), Budget(**{key: 1e-3}))
    assert check(path, loose).result == "unproven"
    assert not check(path, loose).passed
    assert check(path, tight).result == "fail"
    assert check(path, Budget(max_weight_kb=100)).passed
    assert check(mma_sim.estimate(path, arm_times_us={"pool0": 100}), loose).passed


def test_a_slow_arm_layer_limits_the_frame_rate(tmp_path):
    estimate = mma_sim.estimate(with_arm_layers(tmp_path / "arm.onnx"), arm_times_us={"pool0": 50_000})
    verdict = check(estimate, Budget(fps=30))
    assert by_name(verdict)["Arm load"].value == pytest.approx(150)
    assert verdict.summary == "fail: Arm load"


def test_loads_and_ddr_traffic_add_up_over_models(estimate):
    verdict = check([Workload(estimate, Budget(cameras=4)), Workload(estimate, Budget(fps=10))], Budget(fps=30))
    assert by_name(verdict)["C7x load"].value == pytest.approx(100 * 130 * estimate.time_us / 1e6)
    # The input and the output are in DDR, and so are the weights.
    assert by_name(verdict)["DDR"].value == pytest.approx(130 * (2 * 614_400 + 3 * 9248) / 1e9)
    assert [core.cameras for core in verdict.cores] == [(4, 1)]
    assert len(set(verdict.names)) == 2


def test_a_batch_serves_as_many_frames_as_it_holds(tmp_path):
    estimate = mma_sim.estimate(chain(tmp_path / "batch.onnx", batch=4))
    verdict = check(estimate, Budget(cameras=4, fps=25))
    assert by_name(verdict)["frame time"].limit == pytest.approx(40)
    assert verdict.cores[0].load == pytest.approx(25 * estimate.time_us / 1e6)


def test_a_placement_is_found_where_the_even_spread_overloads_a_core():
    cores = place_cameras([Streams(2, 0.48), Streams(3, 0.32)], 2, 1.0)
    assert sorted(core.cameras for core in cores) == [(0, 3), (2, 0)]


def test_placement_fits_whenever_any_placement_does():
    rng = random.Random(0)
    for _ in range(40):
        streams = [Streams(rng.randint(1, 2), rng.uniform(0.2, 0.7)) for _ in range(3)]
        loads = [stream.load_each for stream in streams for _ in range(stream.cameras)]
        best = min(
            max(sum(load for load, own in zip(loads, homes, strict=True) if own == core) for core in range(2))
            for homes in itertools.product(range(2), repeat=len(loads))
        )
        cores = place_cameras(streams, 2, best * 1.001)
        assert busiest(cores) <= best * 1.001
        assert [sum(counts) for counts in zip(*(core.cameras for core in cores), strict=True)] == [
            stream.cameras for stream in streams
        ]


@pytest.mark.parametrize(
    "limits",
    [{"fps": 0}, {"fps": float("nan")}, {"fps": 1e-320}, {"cameras": 1.5}, {"cameras": 10**6}, {"max_load": 85}],
)
def test_bad_limits_are_refused(limits):
    with pytest.raises(InputError, match=next(iter(limits))):
        Budget(**limits)


def test_budgets_that_would_leave_something_unchecked_are_refused(model, estimate):
    with pytest.raises(InputError, match="every model"):
        check([Workload(estimate, Budget(fps=30)), estimate])
    with pytest.raises(InputError, match="fps or cameras"):
        check(estimate, Budget(max_load=0.5))
    with pytest.raises(InputError, match="same target"):
        check([estimate, mma_sim.estimate(model, target="am62a")], PAPER_BUDGET)
    with pytest.raises(InputError, match="no model"):
        check([])
