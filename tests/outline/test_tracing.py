"""Masks and silhouettes, as people save them."""

import json
import struct
import zlib

import numpy as np
import phenokit as pk
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from reference import shared
from scipy import ndimage
from silhouettes import area, blob, coverage, distances

TRUTH = blob() * 35 + [95, 70]
COVER = coverage(TRUTH)
MASK = COVER > 0.5


def traced(source, **options):
    return pk.read_outlines(source, **options).polylines()[0][0]


def painted(background, foreground, cover=COVER, dtype=np.uint8):
    share = cover[..., None] if np.ndim(background) else cover
    return np.round(np.multiply(background, 1 - share) + np.multiply(foreground, share)).astype(
        dtype
    )


def disc(row, column, radius):
    return np.hypot(*(np.indices(MASK.shape) - np.array([row, column])[:, None, None])) <= radius


def noisy(pixels, sd):
    return (pixels + np.random.default_rng(0).normal(0, sd, pixels.shape)).clip(0, 255).astype("u1")


@pytest.mark.parametrize(("case", "diagonals"), [("contours_high", True), ("contours_low", False)])
def test_contours_are_those_of_scikit_image(case, diagonals):
    known = json.loads(shared("reference", "extensions", "surfaces.json").read_text())
    mask = np.array([list(map(int, row)) for row in known["data"]["mask"]])
    case = known["cases"][case]
    outer = [
        np.array(x) for x, a in zip(case["contours"], case["signed_area"], strict=True) if a > 0
    ]
    found = pk.read_outlines(mask, objects="all", min_area=0, diagonals=diagonals)
    assert_allclose(
        [area(x) for (x,) in found.polylines()], [a for a in case["signed_area"] if a > 0]
    )
    for (own,), theirs in zip(found.polylines(), outer, strict=True):
        assert {(len(mask) - 1 - y, x) for x, y in own} == set(map(tuple, theirs))
    assert area(traced(mask)) == case["signed_area"][0]


@pytest.mark.parametrize("diagonals", [True, False])
@pytest.mark.filterwarnings("ignore:.*(touch the border|few pixels wide)")
def test_objects_are_the_filled_components_of_random_masks(diagonals):
    rng, joins = (
        np.random.default_rng(1),
        [np.ones((3, 3)), ndimage.generate_binary_structure(2, 1)],
    )
    for _ in range(40):
        mask = rng.random(rng.integers(3, 90, 2)) < rng.uniform(0.25, 0.6)
        labels = ndimage.label(mask, joins[not diagonals])[0]
        filled = ndimage.binary_fill_holes(mask, joins[diagonals])
        # Outlines that touch at a corner stay apart, so each is filled alone.
        fill = [
            ndimage.binary_fill_holes(labels == k + 1, joins[diagonals])
            for k in range(labels.max())
        ]
        depth = np.sum(fill, axis=0)
        outer = [x.sum() for k, x in enumerate(fill) if depth[labels == k + 1].max() == 1]
        options = {"objects": "all", "min_area": 0, "background": "dark", "diagonals": diagonals}
        table = pk.read_outlines(mask, label=1, **options).table
        assert table["pixels"].tolist() == outer
        assert table["holes"].sum() == filled.sum() - mask.sum()


def palette(pixels, colours):
    image = Image.fromarray(pixels.astype(np.uint8))
    image.putpalette(np.ravel(colours).tolist())
    return image


def sideways(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(painted(255, 0))).save(path, exif=exif)


PICTURES = {
    "bits.png": MASK,
    "inverted bits.tif": ~MASK,
    "ones.png": MASK.astype(np.uint8),
    "black on white.bmp": painted(255, 0, MASK * 1.0),
    "smooth.png": painted(0, 255),
    "grey on grey.pgm": painted(170, 120),
    "noisy.png": noisy(painted(220, 60), 8),
    "textured.png": painted(250, np.random.default_rng(1).integers(20, 90, MASK.shape)),
    "blurred.png": painted(255, 0, ndimage.gaussian_filter(COVER, 2)),
    "photo.JPG": painted(255, 0, MASK * 1.0),
    "green on white.jpeg": painted([250, 250, 245], [40, 140, 30]),
    "as bright as its background.png": painted([0, 130, 0], [255, 0, 0]),
    "colour.webp": painted([0, 0, 200], [250, 220, 0]),
    "colour.gif": painted([255, 255, 255], [90, 40, 10]),
    "transparent black.png": painted([0, 0, 0, 0], [0, 0, 0, 255]),
    "transparent grey.png": painted([255, 0], [255, 255]),
    "stencil.png": painted([9, 255], [9, 0]),
    "unevenly lit.png": (painted(230, 40) - np.linspace(0, 30, 200)).astype(np.uint8),
    "drawing.png": MASK & ~ndimage.binary_erosion(MASK, iterations=2),
    "opaque.png": painted([255, 255, 255, 255], [0, 0, 0, 255]),
    "sixteen bits.png": painted(300, 4000, dtype=np.uint16),
    "sixteen bits of ones.tif": MASK.astype(np.uint16),
    "hot pixel.tif": (MASK + disc(4, 4, 0) * 60000).astype(np.uint16),
    "floats.tiff": COVER.astype(np.float32),
    "one label.png": (MASK * 7 + disc(4, 4, 1) * 9).astype(np.uint8),
    "spotted.png": painted(255, 0, MASK * 1.0) + disc(70, 95, 12).astype(np.uint8) * 90,
    "specks and holes.png": (MASK & ~disc(70, 95, 14))
    | disc(70, 95, 8)
    | disc(9, 9, 2)
    | disc(0, 99, 2),
    "palette.png": lambda path: palette(MASK, [[0, 0, 0], [128, 0, 0]]).save(path),
    "keyed.gif": lambda path: palette(MASK, [[9, 9, 9], [9, 9, 8]]).save(path, transparency=0),
    "cmyk.jpg": lambda path: Image.fromarray(painted(255, 0)).convert("CMYK").save(path),
    "rough.jpg": lambda path: Image.fromarray(painted(0, 255)).save(path, quality=25),
    "sideways.jpg": sideways,
    "sideways.tif": sideways,
}


@pytest.mark.parametrize("name", PICTURES)
def test_every_kind_of_picture_gives_the_outline(name, tmp_path):
    picture, path = PICTURES[name], tmp_path / name
    picture(path) if callable(picture) else Image.fromarray(picture).save(path)
    found = pk.read_outlines(tmp_path)
    (points,) = found.polylines()[0]
    assert found.ids == (name.partition(".")[0],)
    assert distances(points, TRUTH).max() < 0.8
    assert area(points) == pytest.approx(area(TRUTH), rel=0.015)


def test_shaded_edges_are_placed_within_a_pixel():
    assert distances(traced(painted(255, 0)), TRUTH).mean() < 0.05
    assert distances(traced(MASK), TRUTH).mean() > 0.1


def test_a_small_object_is_found_in_a_large_noisy_image():
    pixels = noisy(np.pad(painted(200, 90, disc(70, 95, 9) * 1.0), 300, "edge"), 7)
    assert area(traced(pixels)) == pytest.approx(np.pi * 81, rel=0.08)


def test_images_in_memory_come_in_any_form():
    expected = traced(MASK)
    forms = [[MASK], np.array([MASK]), {"a": MASK}, iter([MASK]), MASK.tolist(), MASK[..., None]]
    for form in [*forms, np.asfortranarray(MASK), MASK * -3.5, Image.fromarray(MASK)]:
        assert_array_equal(traced(form), expected)


def test_an_object_on_the_border_is_closed_along_it_and_named():
    with pytest.warns(pk.DataWarning, match="'cut' touch the border"):
        found = pk.read_outlines({"whole": MASK, "cut": ~MASK[:, 60:]})
    assert found.table["touches_border"].tolist() == [False, True]
    assert found.table.loc["cut", "pixels"] == MASK[:, 60:].sum()


@pytest.mark.filterwarnings("ignore:.*touch the border")
def test_a_tight_crop_keeps_its_polarity_and_a_doubtful_one_is_asked_for():
    rounded = ndimage.binary_opening(np.ones((40, 60)), disc(5, 5, 5)[:11, :11])
    for pixels in (rounded, ~rounded):
        assert pk.read_outlines(pixels).table["pixels"].item() == rounded.sum()
    half = np.indices((40, 60))[1] < 28
    for pixels in (half, painted([0, 0, 90], [250, 250, 0], half * 1.0)):
        with pytest.raises(pk.InputError, match="background='light' or 'dark'"):
            pk.read_outlines(pixels)
        assert pk.read_outlines(pixels, background="light").table["pixels"].item() == 32 * 40


def test_several_objects_are_refused_chosen_among_or_all_taken():
    two = MASK | disc(15, 180, 13)
    with pytest.raises(pk.InputError, match=r"'two'.*several objects: 2.*'largest'"):
        pk.read_outlines({"two": two})
    assert_array_equal(traced(two, objects="largest"), traced(MASK))
    assert pk.read_outlines({"two": two}, objects="all").ids == ("two_1", "two_2")
    with pytest.warns(pk.DataWarning, match="separate piece"):
        assert_array_equal(traced(MASK | disc(15, 180, 7)), traced(MASK))


@pytest.mark.parametrize("codes", [[0, 1, 2], [0, 3, 60000], [[0, 0, 0], [255, 0, 0], [0, 9, 0]]])
def test_labels_that_touch_are_told_apart(codes):
    parts = MASK * (1 + (np.indices(MASK.shape)[1] > 110))
    image = np.array(codes, np.uint8 if np.max(codes) < 256 else np.uint16)[parts]
    names = ["#ff0000", "#000900"] if image.ndim == 3 else codes[1:]
    with pytest.raises(pk.InputError, match=r"several objects, with the labels.*label="):
        pk.read_outlines(image)
    assert_array_equal(traced(image, label=names[1]), traced(parts == 2))
    assert_array_equal(traced(image, label=names), traced(MASK))
    assert_array_equal(traced(image, objects="largest"), traced(parts == 1))
    assert set(pk.read_outlines({"x": image}, objects="all").ids) == {f"x_{x}" for x in names}
    with pytest.raises(pk.InputError, match="no pixel has the label 5; the image has"):
        pk.read_outlines(image, label=5)


def test_a_faint_part_is_neither_lost_nor_kept_in_silence():
    left = np.indices(MASK.shape)[1] < 120
    pixels = noisy(painted(255, np.where(left, 0, 170)), 2)
    with pytest.raises(pk.InputError, match=r"faint part.*threshold=0.2"):
        pk.read_outlines(pixels)
    assert area(traced(pixels, threshold=0.2)) == pytest.approx(area(TRUTH), rel=0.03)
    assert area(traced(pixels, threshold=0.5)) == pytest.approx((COVER * left).sum(), rel=0.03)


def test_a_drawing_with_a_gap_is_remarked():
    drawing = MASK & ~ndimage.binary_erosion(MASK, iterations=2)
    drawing[68:73, :50] = False
    with pytest.warns(pk.DataWarning, match="close their gaps"):
        pk.read_outlines(drawing)


def test_scales_are_matched_by_id_and_mixed_resolutions_withhold_size(tmp_path):
    for name, dpi in [("leaf10", 300), ("leaf2", 600)]:
        Image.fromarray(MASK).save(tmp_path / f"{name}.png", dpi=(dpi, dpi))
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / "._leaf2.png").write_text("from macOS")
    assert "300 dpi" in pk.read_outlines(tmp_path).size_problem
    found = pk.read_outlines(tmp_path / "leaf*.png", scale={"leaf10": 0.2, "leaf2": 0.1})
    assert (found.ids, found.size_problem) == (("leaf2", "leaf10"), None)
    assert_allclose(found.coords, [0.1 * traced(MASK), 0.2 * traced(MASK)])


def test_outlines_are_landmarks_that_can_be_written_and_drawn(tmp_path):
    found = pk.read_outlines({"$a": MASK, "b": disc(60, 60, 30)})
    pk.write_landmarks(found, tmp_path / "outlines.tps")
    with pytest.warns(pk.DataWarning, match="Resample"):
        again = pk.read_landmarks(tmp_path / "outlines.tps")
    assert_allclose(*(pk.elliptic_fourier(x, 8).coefficients for x in (found, again)))
    assert len(found.plot().texts) == 2


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((50, 50)), "is empty"),
        (np.ones((50, 50), bool), "is empty"),
        (np.zeros((50, 50, 4), np.uint8), "is empty"),
        (disc(9, 9, 1) | disc(50, 50, 1), "empty but for 2 specks"),
        (noisy(np.full((90, 90), 200), 5), "plain background|make a mask"),
        (np.indices((90, 90)).sum(axis=0), "make a mask"),
        (np.pad(MASK, 3, constant_values=True), "frame"),
        (np.pad(painted([255] * 4, [0, 0, 0, 255]), [(5, 5), (5, 5), (0, 0)]), "card"),
        (np.where(MASK, 1, np.nan), "NaN"),
        (np.broadcast_to(False, (20_000, 20_000)), "limit is 100,000,000"),
        ([[1, 0], [1]], "equally long"),
        (np.zeros(7), "must be numbers of shape"),
        ([], "list of images is empty"),
    ],
)
def test_what_is_no_silhouette_is_refused(image, message):
    with pytest.raises(pk.InputError, match=message):
        pk.read_outlines(image)


def test_bad_files_are_named(tmp_path):
    path = tmp_path / "leaf.png"
    Image.fromarray(painted(0, 255)).save(path)
    whole = path.read_bytes()

    def declaring(side):
        header = b"IHDR" + struct.pack(">II", side, side) + whole[24:29]
        return whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]

    bad = [(whole[:400], "damaged"), (b"", "no whole image"), (b"%!PS-Adobe", "no whole image")]
    for content, message in [*bad, (declaring(11_000), "limit"), (declaring(10**6), "limit")]:
        path.write_bytes(content)
        with pytest.raises(pk.InputError, match=f"leaf.png: .*{message}"):
            pk.read_outlines(tmp_path)
    page = Image.fromarray(MASK)
    page.save(tmp_path / "stack.tif", save_all=True, append_images=[page])
    with pytest.raises(pk.InputError, match="stack of images"):
        pk.read_outlines(tmp_path / "stack.tif")
    with pytest.raises(pk.InputError, match=r"did you mean 'leaf\.png'"):
        pk.read_outlines(tmp_path / "laef.png")
