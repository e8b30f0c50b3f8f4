"""Keeping a changed module's accuracy, with sample inputs and no labels. The original module is never changed."""

from mma_sim.adapting.recovery.channels import channel_scores
from mma_sim.adapting.recovery.distilling import distil
from mma_sim.adapting.recovery.fitting import fit_to_original
from mma_sim.adapting.recovery.outputs import OutputShift, output_shift
from mma_sim.adapting.recovery.samples import Samples

__all__ = ["OutputShift", "Samples", "channel_scores", "distil", "fit_to_original", "output_shift"]
