import pytest

from mma_sim import InputError, load_recipe
from mma_sim.training.recipes import PRESETS


def test_presets_hold_the_papers_figures():
    mmanet, cityscapes, camvid = map(load_recipe, ("mmanet", "LMFFNet-Cityscapes", "lmffnet_camvid"))
    assert (mmanet.epochs, mmanet.batch_size, mmanet.learning_rate, mmanet.weight_decay) == (1000, 20, 0.045, 4e-5)
    assert (mmanet.ohem_threshold, mmanet.ohem_min_pixels) == (0.7, 100_000)
    assert mmanet.scales == (0.5, 0.75, 1, 1.5, 1.75, 2)
    assert (cityscapes.batch_size, cityscapes.weight_decay, cityscapes.crop) == (8, 1e-4, "1024x512")
    assert (camvid.class_weight_offset, camvid.ohem_threshold, camvid.optimizer) == (1.1, 0, "adam")


def test_the_rate_warms_up_and_then_falls_as_a_polynomial():
    recipe = load_recipe("lmffnet-cityscapes")
    rates = [recipe.learning_rate_at(step, 10_500) for step in (0, 250, 500, 5_500)]
    assert rates == pytest.approx([0.015, 0.03, 0.045, 0.045 * 0.5359], rel=1e-4)
    assert recipe.learning_rate_at(10, 100) == 0.045  # a short run is not all warm-up


@pytest.mark.parametrize("name", PRESETS)
def test_a_shown_preset_saved_on_windows_is_the_same_recipe(mmasim, tmp_path, name):
    text = mmasim("train", "--show-recipe", name).stdout.replace("batch_size", "Batch-Size")
    (tmp_path / "mine.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load_recipe("mine.toml") == load_recipe(name) == load_recipe(load_recipe(name))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("colour_jitter = 0.1", "did you mean 'color_jitter'"),
        ("flip = 'no'", "flip must be true or false"),
        ("ohem_threshold = 70", "ohem_threshold must be below 1"),
        ("ohem_min_pixels = 10", "need an ohem_threshold"),
        ("class_weight_offset = 0.5", "must be above 1"),
        ("scales = []", "scales must list"),
        ("crop = 512", "crop: "),
        ("momentum = nan", "momentum must be"),
        ("format_version = 2", "upgrade mmasim"),
    ],
)
def test_a_bad_recipe_names_its_key(tmp_path, line, message):
    (tmp_path / "r.toml").write_text(f"epochs = 1\nbatch_size = 2\noptimizer = 'SGD'\nlearning_rate = 0.1\n{line}")
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "r.toml")


def test_missing_keys_and_unknown_presets_are_named(tmp_path):
    (tmp_path / "r.toml").write_text("epochs = 1")
    with pytest.raises(InputError, match="lacks batch_size, optimizer, learning_rate"):
        load_recipe(tmp_path / "r.toml")
    with pytest.raises(InputError, match="did you mean 'mmanet'"):
        load_recipe("mmnet")
