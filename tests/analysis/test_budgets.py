import pytest

import mma_sim
from mma_sim import PAPER_BUDGET, Budget, InputError, Workload, check
from mma_sim.targets import load_target
from tests.small_models import chain, with_arm_layers, with_unknown_operator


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
        (Budget(cameras=5, fps=20), "am69a", 40),
        (Budget(fps=25), "am69a", 160),  # its frames alternate over the four cores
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


def test_the_l3_budget_counts_tensors_that_spill(model, tmp_path):
    (tmp_path / "small.toml").write_text('base = "tda4vm"\nl3_kb = 512')
    estimate = mma_sim.estimate(model, target=tmp_path / "small.toml")
    assert check(estimate, Budget(max_l3_kb=512)).checks[0].value == 1200


def test_a_latency_budget_counts_more_than_the_c7x(estimate):
    between_ms = (estimate.board_time_us + estimate.call_time_us) / 2e3
    assert check(estimate, Budget(max_time_ms=between_ms)).passed
    assert not check(estimate, Budget(max_latency_ms=between_ms)).passed


@pytest.mark.parametrize("copies", [1, 2])
def test_a_frame_rate_is_judged_on_the_chosen_timing(model, estimate, copies):
    budget = Budget(fps=2e6 / copies / (estimate.time_us + estimate.board_time_us))
    simulated = mma_sim.estimate(model, timing="simulator")
    assert check([estimate] * copies, budget).checks[0].result == "fail"
    assert check([simulated] * copies, budget).checks[0].result == "pass"


def test_a_latency_budget_does_not_depend_on_the_timing(model, estimate):
    simulated = mma_sim.estimate(model, timing="simulator")
    time, latency = check(simulated, Budget(max_time_ms=1, max_latency_ms=1)).checks
    assert (time.value, latency.value) == (estimate.time_us / 1e3, estimate.call_time_us / 1e3)


def budget_of(key, limit_us):
    return {key: 1e6 / limit_us if key == "fps" else limit_us / 1e3}


@pytest.mark.parametrize(
    ("key", "figure"), [("fps", "board_time"), ("max_time_ms", "board_time"), ("max_latency_ms", "call_time")]
)
def test_a_limit_inside_the_interval_is_close_and_fails_a_confident_budget(estimate, key, figure):
    time_us, (low_us, high_us) = getattr(estimate, f"{figure}_us"), getattr(estimate, f"{figure}_interval_us")

    def judged(limit_us):
        plain, confident = (
            check(estimate, Budget(**budget_of(key, limit_us), confident=on)).checks[0] for on in (False, True)
        )
        assert plain.interval == pytest.approx((low_us / 1e3, high_us / 1e3))
        return plain.passed, plain.within_error_band, confident.passed

    assert judged(1.01 * high_us) == (True, False, True)
    assert judged((time_us + high_us) / 2) == (True, True, False)
    assert judged((low_us + time_us) / 2) == (False, True, False)
    assert judged(0.99 * low_us) == (False, False, False)


def test_confident_alone_judges_the_papers_budget(estimate):
    verdict = check(estimate, Budget(confident=True))
    assert verdict.uses_paper_budget
    assert verdict.checks[0].judged_value == estimate.board_time_interval_us.high_us / 1e3


def test_a_models_own_choice_of_confidence_holds(estimate):
    models = [estimate, Workload(estimate, Budget(confident=False))]
    assert [item.confident for item in check(models, Budget(max_time_ms=1, confident=True)).checks] == [True, False]


@pytest.mark.parametrize("key", ["fps", "max_time_ms", "max_latency_ms"])
def test_only_unknown_work_leaves_a_verdict_unproven(tmp_path, key):
    loose, tight = Budget(**budget_of(key, 1e6)), Budget(**budget_of(key, 1))
    fallback, unknown = with_arm_layers(tmp_path / "arm.onnx"), with_unknown_operator(tmp_path / "unknown.onnx")
    assert [check(fallback, budget).result for budget in (loose, tight)] == ["pass", "fail"]
    assert [check(unknown, budget).result for budget in (loose, tight)] == ["unproven", "fail"]
    assert not check(unknown, loose).passed
    assert check(unknown, Budget(max_weight_kb=100)).passed
    assert check(mma_sim.estimate(unknown, arm_times_us={"mystery": 100}), loose).passed


@pytest.mark.parametrize(("threads", "copies", "percent"), [(None, 1, 150), (1, 1, 75), (1, 2, 150), (8, 1, 150)])
def test_an_arm_layer_holds_a_core_for_each_thread(tmp_path, threads, copies, percent):
    path = with_arm_layers(tmp_path / "arm.onnx")
    estimate = mma_sim.estimate(path, arm_times_us={"pool0": 50_000}, arm_threads=threads)
    verdict = check([estimate] * copies, Budget(fps=30))  # on the TDA4VM's two Arm cores
    copying_percent = 100 * copies * 30 * estimate.copy_time_us / 2e6
    assert by_name(verdict)["Arm load"].value == pytest.approx(percent + copying_percent)
    assert [item.budget for item in verdict.failures] == ["Arm load"] * (percent > 100)


def test_copies_alone_can_overload_the_arm_cores(estimate):
    assert by_name(check(estimate, Budget(fps=2.2e6 / estimate.copy_time_us)))["Arm load"].value == pytest.approx(110)


def test_modelled_arm_time_limits_the_frame_rate(model):
    estimate = mma_sim.estimate(model, deny="*")
    assert check(estimate, Budget(fps=0.99 * estimate.frames_per_s)).passed
    assert [item.budget for item in check(estimate, Budget(fps=1.01 * estimate.frames_per_s)).failures] == ["Arm load"]


def test_loads_and_ddr_traffic_add_up_over_models(estimate):
    verdict = check([Workload(estimate, Budget(cameras=4)), Workload(estimate, Budget(fps=10))], Budget(fps=30))
    assert by_name(verdict)["C7x load"].value == pytest.approx(100 * 130 * estimate.board_time_us / 1e6)
    assert by_name(verdict)["DDR"].value == pytest.approx(130 * estimate.ddr_bytes / 1e9)
    assert [core.cameras for core in verdict.cores] == [(4, 1)]
    assert len(set(verdict.names)) == 2


def test_a_batch_serves_as_many_frames_as_it_holds(tmp_path):
    estimate = mma_sim.estimate(chain(tmp_path / "batch.onnx", batch=4))
    verdict = check(estimate, Budget(cameras=4, fps=25))
    assert by_name(verdict)["frame time"].limit == pytest.approx(40)
    assert verdict.cores[0].load == pytest.approx(25 * estimate.board_time_us / 1e6)


def test_one_cameras_frames_alternate_over_the_cores():
    estimate = mma_sim.estimate("erfnet", target="am69a")
    verdict = check(estimate, Budget(fps=3e6 / estimate.board_time_us))
    assert verdict.checks[0].passed
    assert [core.load for core in verdict.cores] == pytest.approx([0.75] * 4)
    assert not check(estimate, Budget(fps=4.1e6 / estimate.board_time_us)).checks[0].passed


@pytest.mark.parametrize(
    "limits",
    [
        {"fps": 0},
        {"fps": float("nan")},
        {"fps": 1e-320},
        {"cameras": 1.5},
        {"cameras": 10**6},
        {"max_load": 85},
        {"confident": "no"},
    ],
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
