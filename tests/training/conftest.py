from types import SimpleNamespace

import pytest

import mma_sim
from tests.training.tiny import NETWORK, RECIPE, SLOW_NETWORK, write_folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The tiny data set, network and recipe, as files. Tests leave them as they are."""
    folder = tmp_path_factory.mktemp("tiny")
    (folder / "net.py").write_text(NETWORK)
    (folder / "slow.py").write_text(SLOW_NETWORK)
    (folder / "recipe.toml").write_text(RECIPE)
    files = SimpleNamespace(
        data=write_folder(folder / "data"), model=f"{folder / 'net.py'}:build", recipe=folder / "recipe.toml"
    )
    files.slow_model = f"{folder / 'slow.py'}:build"
    files.arguments = (files.model, "--data", files.data, "--recipe", files.recipe)
    return files


@pytest.fixture(scope="session")
def trained(tiny, tmp_path_factory):
    return mma_sim.train(tiny.model, tiny.data, tmp_path_factory.mktemp("trained"), recipe=tiny.recipe)
