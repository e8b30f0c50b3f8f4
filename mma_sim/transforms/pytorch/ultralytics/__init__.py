"""Changes to an Ultralytics model that its own train() keeps.

That method builds the network again from the model's yaml, and copies weights by name and shape. So only what a yaml
can state is changed, and the result is what its new yaml builds: Ultralytics' classes alone, which pickle without
this package.
"""

from mma_sim.transforms.pytorch.ultralytics.obstacles import YamlObstacles
from mma_sim.transforms.pytorch.ultralytics.rebuilding import check_matches_yaml, rebuilt_from_yaml

__all__ = ["YamlObstacles", "check_matches_yaml", "rebuilt_from_yaml"]
