"""What a chip is: one TOML file a SoC, and users' files that start from one."""

from mma_sim.targets.loading import DEFAULT_TARGET, SOC_NAMES, load_target, target_text
from mma_sim.targets.target import BYTES_PER_KB, Target

__all__ = ["BYTES_PER_KB", "DEFAULT_TARGET", "SOC_NAMES", "Target", "load_target", "target_text"]
