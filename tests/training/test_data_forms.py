"""Data as people have it: each form gives the labels and names of a plain folder, or a message that says why not."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import mma_sim
from mma_sim import InputError
from mma_sim.training.class_lists import read_class_list
from mma_sim.training.images import read_image
from mma_sim.training.layouts import data_set_reading, open_data_set, unlabelled_images
from mma_sim.training.published_layouts import CAMVID_CLASSES
from mma_sim.training.training_data import checked_data
from tests.training.tiny import save, scene, write_folder

NAMES = ("ground", "box", "ball")
COLOURS = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 255)], np.uint8)
WITH_COLOURS = "ground 0 0 0\nbox 128 0 0\nball 0 128 255"
COUNT = 4
# What is stored so that a viewer shows `upright`, from the EXIF standard's table of where row 0 and column 0 lie.
STORED_AS = {
    2: lambda upright: upright[:, ::-1],
    3: lambda upright: upright[::-1, ::-1],
    4: lambda upright: upright[::-1],
    5: lambda upright: upright.swapaxes(0, 1),
    6: lambda upright: upright[:, ::-1].swapaxes(0, 1),
    7: lambda upright: upright[::-1, ::-1].swapaxes(0, 1),
    8: lambda upright: upright[::-1].swapaxes(0, 1),
}


def truth(number, classes):
    """Mask 1 lacks class 1 and mask 2 holds only the ground, so that palettes made for each file differ."""
    mask = np.minimum(scene(number)[1], classes - 1)
    return mask * (mask != 1) if number == 1 else mask * (number != 2)


def grey(mask):
    return Image.fromarray(np.asarray(mask, np.uint8))


def with_palette(mask, colours, transparency=None):
    image = grey(mask)
    image.putpalette(np.asarray([each if np.ndim(each) else [each] * 3 for each in colours]).flatten().tolist())
    if transparency is not None:
        image.info["transparency"] = transparency
    return image


def folder(root, draw=grey, classes=3, listing=None, image="images/{}.png", mask="masks/{}.png"):
    for number in range(COUNT):
        save(root / image.format(number), scene(number)[0])
        (root / mask.format(number)).parent.mkdir(parents=True, exist_ok=True)
        draw(truth(number, classes)).save(root / mask.format(number), lossless=True)
    (root / "classes.txt").write_text(listing or "\n".join(NAMES[:classes]))
    return root


def assert_plain(root, classes=3):
    data_set = open_data_set(root)
    samples = sorted(data_set.split("all"), key=lambda sample: sample.image)
    assert (data_set.class_names, len(samples)) == (NAMES[:classes], COUNT)
    for number, sample in enumerate(samples):
        image, labels, *_ = sample.read()
        assert np.array_equal(image.permute(1, 2, 0), scene(number)[0])
        assert np.array_equal(labels, truth(number, classes))


NUMBER_MASKS = {
    "grey": grey,
    "16 bits": lambda mask: Image.fromarray(mask.astype(np.uint16)),
    "RGB": lambda mask: grey(mask).convert("RGB"),
    "grey and alpha": lambda mask: grey(mask).convert("LA"),
    "transparent ground": lambda mask: grey(np.dstack([mask, mask, mask, 255 * (mask > 0)])),
    "quantized": lambda mask: grey(mask).quantize(method=Image.Quantize.MEDIANCUT),
    "grey palette": lambda mask: grey(mask).convert("P"),
    "permuted grey palette": lambda mask: with_palette((mask + 1) % 3, [2, 0, 1], transparency=1),
    "reversed grey palette": lambda mask: with_palette(255 - mask, range(255, -1, -1)),
    "palette of shades": lambda mask: with_palette(mask, [0, 128, 255]),
    "black palette": lambda mask: with_palette(mask, [0] * 256),
    "colour palette": lambda mask: with_palette(mask, COLOURS, transparency=0),
    "palette with white": lambda mask: with_palette(mask, [0, 255, (255, 0, 0)], transparency=b"\0\x80\xff"),
}
BINARY_MASKS = {
    "0 and 255": lambda mask: grey(255 * mask),
    "1 bit": lambda mask: Image.fromarray(mask > 0),
    "16-bit white": lambda mask: Image.fromarray(65535 * mask.astype(np.uint16)),
    "RGB white": lambda mask: grey(255 * mask).convert("RGB"),
    "white on nothing": lambda mask: grey(np.dstack([255 * mask] * 4)),
    "quantized white": lambda mask: grey(255 * mask).quantize(method=Image.Quantize.MEDIANCUT),
    "web palette": lambda mask: grey(255 * mask).convert("RGB").convert("P"),
    "index 255 in red": lambda mask: with_palette(255 * mask, [0] * 255 + [(255, 0, 0)]),
    "index 255, unfilled palette": lambda mask: with_palette(255 * mask, [0] * 256),
    "white first, transparent": lambda mask: with_palette(1 - mask, [255, 0], transparency=1),
}
COLOUR_MASKS = {
    "RGB": lambda mask: grey(COLOURS[mask]),
    "RGBA": lambda mask: grey(np.dstack([COLOURS[mask], 200 * (mask > 0)])),
    "quantized": lambda mask: grey(COLOURS[mask]).quantize(method=Image.Quantize.MEDIANCUT),
    "permuted": lambda mask: with_palette(2 - mask, COLOURS[::-1]),
}


@pytest.mark.parametrize("listing", [None, WITH_COLOURS], ids=["names", "colours"])
@pytest.mark.parametrize("form", NUMBER_MASKS)
def test_masks_of_class_numbers(tmp_path, form, listing):
    assert_plain(folder(tmp_path, NUMBER_MASKS[form], listing=listing))


@pytest.mark.parametrize("listing", [None, "ground #000\nbox #f00"], ids=["names", "colours"])
@pytest.mark.parametrize("form", [*BINARY_MASKS, *NUMBER_MASKS])
def test_masks_of_two_classes(tmp_path, form, listing):
    assert_plain(folder(tmp_path, (NUMBER_MASKS | BINARY_MASKS)[form], 2, listing), 2)


@pytest.mark.parametrize("form", COLOUR_MASKS)
def test_colour_masks_need_their_colours_listed(tmp_path, form):
    assert_plain(folder(tmp_path, COLOUR_MASKS[form], listing=WITH_COLOURS))
    with pytest.raises(InputError, match=r"ive each class its colour in .*classes.txt"):
        checked_data(folder(tmp_path, COLOUR_MASKS[form]), None, {})


@pytest.mark.parametrize("suffix", ["gif", "bmp", "tif", "webp", "pgm"])
def test_masks_in_other_formats(tmp_path, suffix):
    assert_plain(folder(tmp_path / "numbers", mask=f"masks/{{}}.{suffix}"))
    assert_plain(folder(tmp_path / "binary", BINARY_MASKS["0 and 255"], 2, mask=f"masks/{{}}.{suffix}"), 2)


@pytest.mark.parametrize(
    ("values", "listing"),
    [
        ((0, 128, 255), "255 ball\n0 ground\n128 box"),
        ((1, 2, 3), "1. ground\n2. box\n3. ball"),
        ((90, 0, 255), "ground 90 90 90\nbox 0 0 0\nball 255 255 255"),
    ],
)
def test_classes_may_have_any_numbers_or_greys(tmp_path, values, listing):
    assert_plain(folder(tmp_path / "grey", lambda mask: grey(np.take(values, mask)), listing=listing))
    assert_plain(
        folder(
            tmp_path / "palette",
            lambda mask: grey(np.take(values, mask)).quantize(method=Image.Quantize.MEDIANCUT),
            listing=listing,
        )
    )


@pytest.mark.parametrize(
    ("masks", "listing"),
    [
        ([grey([[0, 1, 255]]), grey([[0, 0, 255]])], "ground\nbox"),
        ([grey([[0, 1, 1]]), grey([[0, 0, 255]])], "0 ground\n1 box\n255 void"),
        ([grey([[0, 1, 7]]), grey([[0, 0, 7]])], "0 ground\n1 box\n7 ignore"),
        ([grey(COLOURS[[[0, 1, 2]]]), grey(COLOURS[[[0, 0, 2]]])], WITH_COLOURS.replace("ball", "ignore")),
        (
            [with_palette([row], [*COLOURS, *[(224, 224, 192)] * 253]) for row in ([0, 1, 255], [0, 0, 255])],
            WITH_COLOURS,
        ),
    ],
)
def test_pixels_to_ignore(tmp_path, masks, listing):
    (tmp_path / "masks").mkdir()
    for number, mask in enumerate(masks):
        save(tmp_path / f"images/{number}.png", np.zeros((1, 3, 3)))
        mask.save(tmp_path / f"masks/{number}.png")
    (tmp_path / "classes.txt").write_text(listing)
    last = max(open_data_set(tmp_path).split("all"), key=lambda sample: sample.image)
    assert last.read_labels().tolist() == [[0, 0, 255]]


def trimmed_palette(mask):
    """As an optimiser leaves a mask of one object: its colour comes second, whichever class it is."""
    return with_palette(mask > 0, COLOURS[[0, 2 if 1 not in mask else 1]])


@pytest.mark.parametrize(
    ("draw", "classes", "listing", "message"),
    [
        (lambda mask: grey(np.dstack([0 * mask] * 3 + [255 * mask])), 2, None, "by transparency"),
        (lambda mask: grey(np.dstack([255 - 255 * mask] * 3 + [255 * mask])), 2, None, "by transparency"),
        (lambda mask: grey(mask * (255 if np.array_equal(mask, truth(3, 2)) else 1)), 2, None, "3.png holds 0 and 255"),
        (lambda mask: grey(255 * mask).resize((16, 12)).resize((32, 24)), 2, None, "out of the range 0 to 1"),
        (lambda mask: Image.fromarray(mask > 0), 3, None, "1 bit a pixel"),
        (
            lambda mask: grey(50 + 100 * mask).quantize(method=Image.Quantize.MEDIANCUT),
            3,
            None,
            "cannot tell the classes",
        ),
        (lambda mask: with_palette(1 - mask, COLOURS[[1, 0]]), 2, None, "black at index 1, which is 'box'"),
        (trimmed_palette, 3, None, "different colours at index 1"),
        (COLOUR_MASKS["RGB"], 3, WITH_COLOURS.replace("255", "254"), "the colour 0 128 255, which"),
        (COLOUR_MASKS["permuted"], 3, WITH_COLOURS.replace("255", "254"), "the colour 0 128 255, which"),
        (grey, 3, "1 ground\n2 box\n3 ball", "the label 0, which .* line 1 numbers 'ground' 1"),
        (grey, 3, "box\nball", "the label 2, out of the range"),
    ],
)
def test_masks_that_could_be_misread_are_refused(tmp_path, draw, classes, listing, message):
    with pytest.raises(InputError, match=message):
        checked_data(folder(tmp_path, draw, classes, listing), None, {})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"format": "JPEG"}, "is a JPEG"),
        ({"format": "WEBP"}, "lossy WebP"),
        ({"format": "TIFF", "compression": "jpeg"}, "is a JPEG"),
        ({"format": "TIFF", "save_all": True, "append_images": [grey(truth(3, 3))]}, "several pages"),
    ],
)
def test_a_format_that_changes_labels_is_refused(tmp_path, settings, message):
    grey(truth(0, 3)).save(folder(tmp_path) / "masks/0.png", **settings)
    with pytest.raises(InputError, match=message):
        checked_data(tmp_path, None, {})


def store_turned(path, orientation, *, tagged=True, file_format="PNG"):
    exif = Image.Exif()
    exif[0x0112] = orientation if tagged else 1
    grey(STORED_AS[orientation](np.array(Image.open(path)))).save(path, file_format, exif=exif)


@pytest.mark.parametrize("file_format", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_an_orientation_on_both_files_turns_both(tmp_path, caplog, orientation, file_format):
    folder(tmp_path)
    for path in tmp_path.glob("*/[03].png"):
        store_turned(path, orientation, file_format=file_format)
    assert_plain(tmp_path)
    assert checked_data(tmp_path, None, {}) and "EXIF" not in caplog.text


@pytest.mark.parametrize("other_is_upright", [True, False])
@pytest.mark.parametrize(("tagged", "other"), [("images", "masks"), ("masks", "images")])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_an_orientation_on_one_file_is_named(tmp_path, caplog, orientation, tagged, other, other_is_upright):
    store_turned(folder(tmp_path) / tagged / "0.png", orientation)
    if not other_is_upright:
        store_turned(tmp_path / other / "0.png", orientation, tagged=False)
    if orientation < 5:
        with pytest.raises(InputError, match=f"{tagged}/0.png has the EXIF orientation {orientation}"):
            checked_data(tmp_path, None, {})
        return
    sample = min(checked_data(tmp_path, None, {}).data_set.split("all"), key=lambda sample: sample.image)
    as_shown = STORED_AS[orientation] if other == "images" and not other_is_upright else np.asarray
    assert np.array_equal(read_image(sample.image).permute(1, 2, 0), as_shown(scene(0)[0]))
    assert np.array_equal(sample.read_labels(), as_shown(truth(0, 3)))
    assert f"{tagged}/0.png' has an EXIF orientation" in caplog.text


def test_a_square_pairs_shapes_cannot_settle_a_quarter_turn(tmp_path):
    folder(tmp_path)
    for kind, values in zip(("images", "masks"), scene(0, 24, 24), strict=True):
        save(tmp_path / kind / "0.png", values)
    store_turned(tmp_path / "images/0.png", 6)
    with pytest.raises(InputError, match="EXIF orientation 6"):
        checked_data(tmp_path, None, {})


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        *(("images/{}.png", f"masks/{name}.png") for name in ("{}_mask", "{}-Label", "mask{}", "gt_{}", "{}.seg")),
        *(("images/{}.png", f"masks/{name}.png") for name in ("{}_L", "m{}", "{}_manual1", "{}.jpg", "{}.png_mask")),
        ("images/img_{}.png", "masks/mask_{}.png"),
        ("images/{}_training.png", "masks/{}_manual1.png"),
        ("images/{}_0000.png", "segmentation_masks/{}.png"),
        ("images/{}_sat.png", "masks/{}_mask.PNG"),
        ("images/{}.jpg.png", "masks/{}.png"),
        ("images/caf\u00e9.{}.png", "masks/CAFE\u0301.{}.png"),
        ("images/day/{}.png", "masks/day/{}_P.png"),
        *(
            (f"{images}/{{}}.png", f"{masks}/{{}}.png")
            for images, masks in (("Images", "LABELS"), ("img", "Ground Truth"))
        ),
        ("JPEGImages/{}.png", "SegmentationClass/{}.png"),
        ("train/imgs/{}.png", "train/annotations/{}.png"),
        ("img_dir/train/{}.png", "ann_dir/training/{}.png"),
        ("train_images/{}.png", "train_masks/{}.png"),
        ("train/{}.png", "train_labels/{}_L.png"),
        ("train/{}.png", "train/{}_mask.png"),
        ("images/{}.png", "images/{}_mask.png"),
        ("{}.png", "masks/{}.png"),
        ("{}.png", "{}_mask.png"),
    ],
)
def test_files_and_folders_as_people_name_them(tmp_path, image, mask):
    assert_plain(folder(tmp_path, image=image, mask=mask))
    assert unlabelled_images(tmp_path) == [tmp_path / image.format(number) for number in range(COUNT)]
    assert all(data_set_reading((tmp_path / name).parent) for name in (image, mask))
    assert data_set_reading(tmp_path / "labels") == tmp_path
    assert data_set_reading(tmp_path / "overlays") is None


@pytest.mark.parametrize(
    ("mask", "spoil", "message"),
    [
        ("masks/1{}.png", lambda root: None, "images/0.png has no mask"),
        ("masks/{}_mask.png", lambda root: (root / "masks/2_mask.png").unlink(), r"images/2.png has no mask in \S+$"),
        ("masks/{}_L.png", lambda root: (root / "images/2.png").unlink(), "masks/2_L.png has no image"),
        ("masks/{}_mask.png", lambda root: save(root / "masks/2_label.png", [[0]]), "have the same name"),
        ("labels/{}.png", lambda root: save(root / "gt/0.png", [[0]]), "holds both gt and labels"),
    ],
)
def test_files_that_do_not_pair_are_named(tmp_path, mask, spoil, message):
    spoil(folder(tmp_path, mask=mask))
    with pytest.raises(InputError, match=message):
        open_data_set(tmp_path)


@pytest.mark.parametrize("mask", ["{}.png", "{}.jpg.png"])
def test_a_mask_may_lie_beside_a_jpeg_of_its_name(tmp_path, mask):
    samples = open_data_set(folder(tmp_path, image="{}.jpg", mask=mask)).split("all")
    assert {(each.image.name, each.mask.name) for each in samples} == {(f"{n}.jpg", mask.format(n)) for n in range(4)}
    assert {path.suffix for path in unlabelled_images(tmp_path)} == {".jpg"}


def test_palettes_of_only_the_colours_in_use_are_refused(tmp_path):
    def commonest_first(mask):
        used = [label for label in (0, 2, 1) if label in mask]
        return with_palette(np.array([0, 2, 1])[mask], (COLOURS + 9)[used])

    with pytest.raises(InputError, match="only the colours that they use"):
        open_data_set(folder(tmp_path, commonest_first))


def test_a_class_list_beside_published_folders_is_heeded(tmp_path):
    assert_plain(folder(tmp_path, image="train/{}.png", mask="trainannot/{}.png"))
    (tmp_path / "classes.txt").write_text("\n".join([*CAMVID_CLASSES, "unlabelled"]).title())
    assert open_data_set(tmp_path).class_names == CAMVID_CLASSES
    (tmp_path / "classes.txt").write_text("\n".join(sorted(CAMVID_CLASSES)))
    with pytest.raises(InputError, match="line 1: 'bicyclist' is out of place"):
        open_data_set(tmp_path)
    folder(tmp_path / "kitti", image="training/image_2/{}.png", mask="training/semantic/{}.png")
    with pytest.raises(InputError, match="line 1: 'ground' is out of place"):
        open_data_set(tmp_path / "kitti")


def test_a_title_that_is_read_as_a_class_is_named(tmp_path, caplog):
    checked_data(folder(tmp_path, listing="My toys\nground\nbox\nball"), None, {})
    assert "line 1: 'My toys' may be a title" in caplog.text
    with pytest.raises(InputError, match="line 1: 'My toys' may be a title"):
        checked_data(folder(tmp_path, listing="My toys\nbackground\nbox\nball"), None, {})


def test_a_detectors_labels_and_a_runs_plot_are_no_data(tmp_path):
    save(tmp_path / "train/curves.png", [[0]])
    (folder(tmp_path, mask="annotations/{}.png") / "labels").mkdir()
    (tmp_path / "labels/0.txt").write_text("0 0.5 0.5 0.1 0.1")
    assert_plain(tmp_path)


def listed(tmp_path, text):
    (tmp_path / "classes.txt").write_text(text, encoding="utf-8")
    return read_class_list(tmp_path / "classes.txt")


@pytest.mark.parametrize(
    "text",
    [
        "# classes\nground\n\n// more\nbig box  # the red one",
        *(
            f"{heading}\nground\nbig box"
            for heading in ("Classes", "names:", "class_name", "Class list\n====", "[labels]")
        ),
        *(f"1{gap}big box\n0{gap}ground" for gap in (" ", ": ", ",", "\t", " = ", ". ", ") ", " - ", "-", "_", ";")),
        *(f"big box{gap}1\nground{gap}0" for gap in (" ", ": ", ", ", "\t", "=", " -> ")),
        "id,name\n1,big box\n0,ground\n255,unlabeled",
        "Pixel Value, Class\n0, ground\n1, big box",
        "| id | name |\n|---|---|\n| 0 | ground |\n| 1 | big box |",
        "Class 1: big box\nClass 0: ground",
        "Class Description\nground\nbig box",
        "- ground\n- 'big box'",
        "ground, big box",
        'names: ["ground", "big box"]',
        '{"1": "big box", "0": "ground"}',
        '{\n  "big box": 1,\n  "ground": 0\n}',
        "ground (0)\nbig box (1)",
        "-1 void\n0 ground\n1 big box",
    ],
)
def test_class_lists_as_people_write_them(tmp_path, text):
    classes = listed(tmp_path, text)
    assert classes.names == ("ground", "big box")
    assert [classes.labels_by_number[number] for number in (0, 1, 255)] == [0, 1, 255]


@pytest.mark.parametrize(
    "line",
    [
        *(f"{{name}} {colour}" for colour in ("{r} {g} {b}", "({r}, {g}, {b})", "[{r},{g},{b}]", "rgb({r} {g} {b})")),
        *(f"{{name}} {colour}" for colour in ("#{hex}", "0x{hex}", "{hex}", "#{hex}FF", "{r} {g} {b} 255", "{word}")),
        "{name}: rgba({r}, {g}, {b}, 0.5)",
        "{name},{r},{g},{b}",
        '{name},"{r},{g},{b}"',
        '"{name}": [{r}, {g}, {b}],',
        "{name}:{r},{g},{b}::",
        "{name}=#{hex}  # a note",
        "{r} {g} {b}\t{name}",
        "#{hex} {name}",
        "{id} {name} {r} {g} {b}",
        "{id} {name} {r} {g} {b} 255",
        "{id}: {name} #{hex}",
        "{id} {r} {g} {b} {name}",
        "{name},{id},{r},{g},{b}",
    ],
)
def test_colours_in_the_usual_notations(tmp_path, line):
    rows = [("ground", (0, 0, 0), "black"), ("lane 2", (128, 0, 0), "maroon"), ("red ball", (0, 0, 255), "Blue")]
    lines = [
        line.format(id=number, name=name, r=r, g=g, b=b, hex=bytes((r, g, b)).hex(), word=word)
        for number, (name, (r, g, b), word) in enumerate(rows)
    ]
    classes = listed(tmp_path, "\n".join(["# label:color_rgb:parts:actions", *lines]))
    assert classes.names == ("ground", "lane 2", "red ball")
    assert classes.labels_by_colour == {(0, 0, 0): 0, (128, 0, 0): 1, (0, 0, 255): 2}


def test_a_heading_may_say_that_blue_comes_first(tmp_path):
    assert listed(tmp_path, "name,b,g,r\nground,0,0,0\nbox,0,0,128").labels_by_colour[128, 0, 0] == 1


@pytest.mark.parametrize(
    "names",
    [
        ("class 1", "class 2"),
        ("red", "blue"),
        ("red apple", "green pear"),
        ("road", "2 wheeler", "limit 30", "lane #1"),
        ("wall", "building, edifice", "c#", "void", "label"),
        ("0", "1"),
        ("道路", "Straße"),
    ],
)
def test_names_are_not_taken_for_numbers_or_colours(tmp_path, names):
    classes = listed(tmp_path, "\n".join(names))
    assert (classes.names, classes.labels_by_number[1]) == (names, 1)


def test_labelme_gives_its_first_line_no_number(tmp_path):
    classes = listed(tmp_path, "__ignore__\n_background_\nbox")
    assert (classes.names, classes.labels_by_number[0], classes.labels_by_number[1]) == (("_background_", "box"), 0, 1)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("ground\nbox\nbox", 3),
        ("0 ground\n0 box", 2),
        ("0 box\n1 box", 2),
        ("ground #000000\n\nbox 0 0 0", 3),
        ("0 ground\nbox\n2 ball", 2),
        ("ground\nbox 128 0 0", 1),
        ("ground 0 0 0\nbox 300 0 0", 2),
        ("2\nground\nbox", 1),
        ("nc: 2\nnames:\n  0: ground\n  1: box", 1),
        ("__ignore__\nbox\nball", 1),
        ("ground\nbox\n255 ignore", 1),
        ("label\nground\nbox", 1),
    ],
)
def test_a_line_that_could_be_misread_is_named(tmp_path, text, line):
    with pytest.raises(InputError, match=f"classes.txt, line {line}: "):
        listed(tmp_path, text)


def test_a_class_with_no_pixels_is_reported(tiny, trained, tmp_path, caplog):
    folder(tmp_path, classes=2, listing="ground\nred\nblue")
    checked_data(tmp_path, None, {})
    assert "training masks have no pixels of 'blue'" in caplog.text
    result = mma_sim.evaluate(trained.folder, tmp_path, quantized=False, function=tiny.model)
    assert result.to_dict()["classes_without_pixels"] == ["blue"]
    assert "The masks have no pixels of 'blue'" in caplog.text


def test_a_flat_folder_is_scored_whole_unless_it_was_trained_on(mmasim, tiny, tmp_path, caplog):
    def scored(data, *options):
        arguments = ("run", "--data", data, "--model", tiny.model, "--no-8bit", "--format", "json", *options)
        report = json.loads(mmasim("evaluate", *arguments).stdout)
        return report["split"], report["images"]

    write_folder(tmp_path, [("own", 20), ("other", 11)])
    for name in ("own", "other"):
        shutil.copy("classes.txt", name)
    mmasim("train", tiny.model, "--data", "own", "--out", "run", "--epochs", 1)
    assert [scored("other"), scored("other", "--split", "val")] == [("all", 11), ("val", 1)]
    assert scored(shutil.move("own", "moved")) == ("val", 2)
    assert "trained on" not in caplog.text
    assert scored("moved", "--split", "all") == ("all", 20)
    assert "trained on 18 of these 20 images" in caplog.text


def test_predict_draws_over_a_data_sets_images_and_not_its_masks(tiny, trained, tmp_path):
    result = mma_sim.predict(
        trained.folder, folder(tmp_path / "data", mask="labels/{}.png"), tmp_path / "out", function=tiny.model
    )
    assert result.overlays == tuple(tmp_path / f"out/images/{number}_overlay.png" for number in range(COUNT))
