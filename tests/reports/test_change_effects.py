import mma_sim
from mma_sim.reports.change_effects import metric_changes, node_changes


def test_each_node_of_a_change_is_told_what_happens_to_it():
    advice = mma_sim.advise("fastscnn")
    texts = {each.change: node_changes(each.sites[0], advice.estimate.graph) for each in advice.suggestions}
    assert all(text.endswith("removed") for text in texts["blocks"].values()) and len(texts["blocks"]) > 3
    assert "128 to 63 channels" in texts["decoder-width"].values()


def test_an_arm_load_that_a_change_cures_is_still_shown():
    advice = mma_sim.advise("lmffnet")
    cure = next(each for each in advice.suggestions if each.estimate.offloads_whole)
    figures = {each.label: each for each in metric_changes(advice.estimate, cure.estimate, mma_sim.Budget(fps=60))}
    assert not mma_sim.check(advice.estimate, mma_sim.Budget(fps=60)).passed
    assert figures["Arm load"].outcome.startswith("pass")
    assert (figures["CPU fallbacks"].value, figures["CPU fallbacks"].change) == ("0", "-6")
