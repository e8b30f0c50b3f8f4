import json
from pathlib import Path

import pytest

from mma_sim import Deployment, InputError, estimate, load_target
from mma_sim.targets import target_text


@pytest.mark.parametrize(
    ("name", "soc"),
    [("TDA4VM", "tda4vm"), ("J721E", "tda4vm"), ("tda4v-mid", "tda4vm"), ("AM68PA", "tda4vm"), ("J721S2", "am68a"),
     ("j784s4", "am69a"), ("AM62Ax", "am62a"), ("J722S", "am67a")],
)  # fmt: skip
def test_part_names_in_any_case(name, soc):
    assert load_target(name).name == soc


@pytest.mark.parametrize(("soc", "tops"), [("tda4vm", 8), ("am68a", 8), ("am69a", 32), ("am62a", 2), ("am67a", 4)])
def test_the_hardware_gives_tis_quoted_tops(soc, tops):
    target = load_target(soc)
    assert 2 * target.peak_macs_per_cycle * target.clock_mhz * target.cores / 1e6 == pytest.approx(tops, rel=0.03)


@pytest.mark.parametrize(
    "text",
    [
        'format_version = 1\nbase = "am62a"\nclock_mhz = 850\nl3_kb = 512\n',
        '\ufeff# My board\r\n\r\nBase = "AM62A"\r\nClock-MHz = 850.0\r\nL3_KB = "512"',
    ],
)
def test_a_users_file_changes_only_what_it_names(tmp_path, text):
    path = tmp_path / "mine.toml"
    path.write_bytes(text.encode())
    target, base = load_target(path), load_target("am62a")
    assert (target.name, target.clock_mhz, target.l3_bytes, target.mma_side) == ("mine", 850, 512 * 1024, 32)
    assert target.constants == base.constants
    path.write_text(target_text(target))
    assert load_target(path) == target


def test_a_stored_version_1_file_opens_whole():
    target = load_target(Path(__file__).parent / "stored" / "version_1.toml")
    hardware = (target.soc, target.cores, target.clock_mhz, target.l2_kb, target.l3_kb, target.ddr_gb_per_s)
    assert (target.name, *hardware) == ("stored", "am69a", 2, 900, 400, 2048, 34.1)
    assert (target.error_band, target.error_basis) == (0.2, "an example")
    assert [target.constants[name] for name in ("layer_setup_cycles", "call_us")] == [5000, 200]


@pytest.mark.parametrize(
    ("network", "measured_ms"),
    [("resnet18", 3.3), ("mobilenet_v1", 2.2), ("inception_v3", 11.5), ("regnetx_400mf", 3.6), ("mmanet", 13.5)],
)
def test_a_version_1_calibration_still_fits_its_board(networks_folder, network, measured_ms):
    """The file was written by version 1's `calibrate`, from these made-up times."""
    target = Path(__file__).parent / "stored" / "calibrated_version_1.toml"
    model = network if network == "mmanet" else networks_folder / f"{network}.onnx"
    assert estimate(model, target=target).call_time_us / 1e3 == pytest.approx(measured_ms, rel=0.08)


def test_a_version_1_file_that_sets_a_few_constants_changes_only_those(tmp_path):
    (tmp_path / "mine.toml").write_text('base = "am68a"\n[constants]\nresize_step_cycles = 5\ndispatch_cycles = 9000')
    target, base = load_target(tmp_path / "mine.toml"), load_target("am68a")
    changed = {name: value for name, value in target.constants.items() if value != base.constants[name]}
    assert changed == {"nearest_step_cycles": 5, "bilinear_step_cycles": 5, "dispatch_cycles": 9000}
    assert Deployment(target, tidl="8.6").constants["dispatch_cycles"] == 9000


def test_a_migrated_file_is_saved_whole(tmp_path):
    target = load_target(Path(__file__).parent / "stored" / "version_1.toml")
    (tmp_path / "again.toml").write_text(target_text(target))
    again = load_target(tmp_path / "again.toml")
    assert again.constants == pytest.approx(target.constants, rel=1e-4)
    assert (again.l3_tensor_bytes, again.early_constants) == (target.l3_tensor_bytes, target.early_constants)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clock_mhz = 850", "it lacks base; add a line such as"),
        ('base = "am63a"', "did you mean"),
        ('base = "am62a"\nclock_mzh = 850', "did you mean 'clock_mhz'"),
        ('base = "am62a"\nclock_mhz = 0.85', "clock_mhz must be from 10 to 10,000"),
        ('base = "am62a"\nl3_kb = nan', "l3_kb must be a number above zero"),
        ('base = "am62a"\ncores = 1.5', "cores must be a whole number"),
        ('base = "am62a"\nformat_version = 3', "upgrade mmasim"),
        ('base = "am62a"\n[constants]\ncall_ms = 1', "did you mean 'call_us'"),
        ('base = "am62a"\nconstants = 1', "must be a table"),
        ('base = "am62a"\nerror_band = 10', "error_band must be a share from 0 to 1"),
        ('base = "am62a"\n[constants]\nddr_efficiency = 64', "ddr_efficiency must be from 1e-06 to 1,"),
        ("base = am62a", "not valid TOML"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_target(tmp_path / "mine.toml")


def test_the_command_lists_every_soc_and_its_constants(mmasim):
    rows = {row["name"]: row for row in json.loads(mmasim("targets", "--format", "json").stdout)}
    assert set(rows) == {"tda4vm", "am62a", "am67a", "am68a", "am69a"}
    (early,) = json.loads(mmasim("targets", "am68a", "--tidl", "9.2", "--format", "json").stdout)
    assert early["constants"]["dispatch_cycles"] < rows["am68a"]["constants"]["dispatch_cycles"]
    assert "strided_group_cycles (regnet)" in " ".join(mmasim("targets", "j721e").stdout.split())
    assert max(map(len, mmasim("targets").stdout.splitlines())) <= 100


def test_validate_does_not_pass_a_socs_errors_off_as_a_files(mmasim):
    Path("mine.toml").write_text('base = "am62a"\nclock_mhz = 500')
    assert "give am62a" in mmasim("validate", "--target", "mine.toml", status=2).stderr
