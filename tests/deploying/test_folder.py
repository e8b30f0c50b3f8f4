"""The folder is written whole, and nothing of the user's is lost."""

from pathlib import Path

import pytest

import mma_sim
from mma_sim import InputError
from tests.deploying.folders import contents, segmenter


def test_a_second_run_keeps_other_files_and_says_which_are_outdated(tmp_path):
    folder = tmp_path / "new" / "out"
    mma_sim.deploy(segmenter().model(), folder)
    (folder / "artifacts").mkdir()
    (folder / "notes.txt").write_text("mine")
    first = contents(folder)
    assert not any("artifacts" in note for note in mma_sim.deploy(segmenter().model(), folder).notes)
    assert contents(folder) == first
    assert "artifacts" in mma_sim.deploy(segmenter(classes=7).model(), folder).notes[-1]
    second = contents(folder)
    assert second.keys() == first.keys()
    assert {name for name in first if first[name] != second[name]} == {"model.onnx", "settings.json"}


@pytest.mark.parametrize("name", ["model.onnx", "options.json", "model.prototxt", "time_model.py", "settings.json"])
@pytest.mark.parametrize("deployed_before", [False, True])
def test_a_file_that_the_user_made_or_changed_is_kept(name, deployed_before, tmp_path):
    if deployed_before:
        mma_sim.deploy(segmenter().model(), tmp_path)
    (tmp_path / name).write_text("{}")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{name} .*; move or delete it"):
        mma_sim.deploy(segmenter().model(), tmp_path)
    assert contents(tmp_path) == before


def test_the_input_is_never_replaced(tmp_path):
    mma_sim.deploy(segmenter().model(), tmp_path)
    with pytest.raises(InputError, match="it is an input"):
        mma_sim.deploy(tmp_path / "model.onnx", tmp_path)


@pytest.mark.parametrize("folder", ["file", "file/out"])
def test_a_file_is_no_folder(folder, tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError, match=r"not a (writable )?folder"):
        mma_sim.deploy(segmenter().model(), tmp_path / folder)


@pytest.mark.parametrize("failing_move", [1, 4, 8])
def test_an_interrupted_run_leaves_the_earlier_folder(failing_move, tmp_path, monkeypatch):
    mma_sim.deploy(segmenter().model(), tmp_path)
    before, rename, moves = contents(tmp_path), Path.rename, []

    def interrupted_rename(path, destination):
        moves.append(path)
        if len(moves) == failing_move:
            raise KeyboardInterrupt
        return rename(path, destination)

    monkeypatch.setattr(Path, "rename", interrupted_rename)
    with pytest.raises(KeyboardInterrupt):
        mma_sim.deploy(segmenter(classes=7).model(), tmp_path)
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_nothing(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(InputError, match="No space left"):
        mma_sim.deploy(segmenter().model(), tmp_path / "out")
    assert not contents(tmp_path)
