import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from mma_sim.cli import main

# Tests run in parallel, so each process keeps to one core.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture
def mmasim(tmp_path, monkeypatch):
    """Runs the command in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture(scope="session")
def networks_folder():
    """The measured networks, as weight-free ONNX."""
    return Path(__file__).parents[1] / "measured_networks"
