import pytest
from torch import nn

import mma_sim
from mma_sim.reports.findings import causes, file_problem_lines, finding_lines
from mma_sim.reports.phrases import time_text
from tests.compiler.builds import (
    ON_ARM,
    SAME,
    chain,
    conv,
    estimate_of,
    op,
)


def text_of(estimate, in_full=False):
    return " ".join(" ".join(finding_lines(estimate, in_full=in_full)).split())


def test_a_network_that_offloads_whole_needs_no_words():
    estimate = estimate_of(SAME)
    assert finding_lines(estimate, in_full=True) == file_problem_lines(estimate) == []


def test_a_fallback_has_its_cause_time_remedy_and_cure():
    estimate = estimate_of(chain(SAME, op("Neg")), tidl="11.0")
    text = text_of(estimate)
    assert f"Neg (1 node, {time_text(estimate.arm_time_us)}): this TIDL release does not support the operator" in text
    assert "Nodes: neg1 Remedy: multiply by -1; or use TIDL 11.02, which supports it" in text
    assert "may be higher" not in text
    assert "TIDL 11.02" in causes(estimate.layers[-1])[0][1]


def test_in_short_only_the_costliest_of_many_causes_is_explained():
    estimate = estimate_of(chain(op("Round"), ON_ARM, conv((9, 9), pad=4), op("Erf"), op("Erf")))
    assert text_of(estimate).count("Remedy:") == 1 and "conv2 (9x9 s1)" in text_of(estimate)
    assert text_of(estimate, in_full=True).count("Remedy:") == 4 and "erf3, erf4" in text_of(estimate, in_full=True)


def test_only_unknown_work_makes_a_lower_bound():
    assert "may be higher: mmasim has no cost model for det0 (Det)" in text_of(estimate_of(op("Det")))
    assert "may be higher" not in text_of(estimate_of(op("Det"), arm_times_us={"det0": 5}))


def test_file_problems_name_the_release_and_the_remedy():
    text = " ".join(file_problem_lines(estimate_of(SAME, opset=20, tidl="11.0")))
    assert "TIDL 11.0 cannot compile" in text and "its opset is 20" in text and "mmasim deploy" in text


@pytest.mark.parametrize(
    ("module", "side", "tidl", "advice"),
    [
        (nn.GELU(), 8, "11.02", "default exporter writes Gelu"),
        (nn.AdaptiveAvgPool2d(1), 8, "11.0", "default exporter writes ReduceMean"),
        (nn.AdaptiveAvgPool2d(1), 64, "11.02", "default exporter (dynamo=True) writes for this pool"),
        (nn.AdaptiveAvgPool2d(1), 8, "11.02", None),
    ],
)
def test_a_module_is_told_which_exporter_to_use_where_it_matters(module, side, tidl, advice):
    text = text_of(mma_sim.estimate(module, (1, 8, side, side), tidl=tidl))
    assert advice in text if advice else not text
