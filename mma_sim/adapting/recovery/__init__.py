"""Keeping a changed module's accuracy, with sample inputs and no labels. The original module is never changed.

meter = DamageMeter(module, graph, samples)
matches = ...  # chosen by meter.damages
applied = apply_matches(module, graph, matches, meter.channel_scores)
recovery = recover(module, applied, samples, feed_for(graph, matches))
"""

from mma_sim.adapting.recovery.damage import DamageMeter
from mma_sim.adapting.recovery.distilling import DEFAULT_STEPS, distil
from mma_sim.adapting.recovery.feeding import feed_for
from mma_sim.adapting.recovery.fitting import fit_to_original
from mma_sim.adapting.recovery.outputs import OutputShift, output_shift
from mma_sim.adapting.recovery.recovering import Recovery, recover
from mma_sim.adapting.recovery.samples import Samples

__all__ = [
    "DEFAULT_STEPS",
    "DamageMeter",
    "OutputShift",
    "Recovery",
    "Samples",
    "distil",
    "feed_for",
    "fit_to_original",
    "output_shift",
    "recover",
]
