"""Landmarks carried to simulated scans, whose true places are known."""

import json
import weakref

import numpy as np
import phenokit as pk
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scans import POINTS, TEMPLATE, Animal, joined, sphere, without
from scipy.stats import spearmanr

MESH, MARKS = TEMPLATE.mesh(), TEMPLATE.at(POINTS)
ANIMAL = Animal(1)
SCAN, TRUTH = ANIMAL.mesh(), ANIMAL.at(POINTS)


def errors(placed, truth):
    return np.linalg.norm(placed.coords - truth, axis=-1)


def place(mesh, **options):
    return pk.place_landmarks({"one": mesh}, MESH, MARKS, **options)


def failure(mesh, **options):
    with pytest.warns(pk.DataWarning, match="1 of 1 specimens got no landmarks.*'one'"):
        placed = place(mesh, **options)
    assert np.isnan(placed.coords).all()
    assert np.isnan(placed.doubt).all()
    return placed.failed["one"]


def ball(centre, radius):
    points, faces = sphere(300)
    return pk.Mesh(centre + radius * points, faces)


def test_points_are_found_in_any_pose_and_their_doubt_predicts_their_error():
    animals = {f"a{i}": Animal(i, bending=0.012 * i) for i in range(1, 8)}
    meshes = {name: animal.mesh() for name, animal in animals.items()}
    placed = pk.place_landmarks(meshes, MESH, MARKS)
    error = errors(placed, np.array([animal.at(POINTS) for animal in animals.values()]))
    assert placed.ids == tuple(animals)
    assert error.mean() < 0.015
    assert 0.6 < error.mean() / placed.doubt.mean() < 1.6
    assert spearmanr(error.ravel(), placed.doubt.ravel())[0] > 0.4
    assert meshes["a3"].closest_points(placed.coords[2]).distance.max() < 1e-9


@pytest.mark.parametrize("unit", [1e-6, 1e4])
def test_units_and_the_winding_of_faces_change_nothing(unit):
    plain = place(SCAN)
    other = place(pk.Mesh((SCAN.vertices + 1e4) * unit, SCAN.faces))
    assert_allclose(other.coords / unit - 1e4, plain.coords, atol=1e-3)
    assert_allclose(other.doubt / unit, plain.doubt, rtol=0.1)
    assert (
        errors(place(pk.Mesh(SCAN.vertices * unit, SCAN.faces[:, ::-1])), TRUTH * unit).mean()
        < 0.01 * unit
    )


def test_a_template_is_its_own_exact_fit():
    marks = MESH.vertices[::50]
    assert errors(pk.place_landmarks([MESH], MESH, marks), marks).max() < 1e-6


def test_patches_are_nearer_the_truth_than_morphos():
    stored = json.loads(reference.shared("reference", "extensions", "surfaces.json").read_text())
    data, morpho = stored["data"]["meshes"], stored["cases"]["morpho_patch_relaxed"]
    template, specimens = np.array(data["template"]), np.array(data["specimens"])
    points = data["fixed"] + data["patch"]
    meshes = [pk.Mesh(vertices, data["faces"]) for vertices in specimens]
    known = specimens[:, data["fixed"]]
    placed = pk.place_landmarks(meshes, pk.Mesh(template, data["faces"]), template[points], known)
    error = errors(placed, specimens[:, points])
    assert not error[:, :12].any()
    assert error[:, 12:].mean() < 0.6 * morpho["mean_distance_from_true_points"]


def test_all_vertices_give_a_dense_correspondence_without_folds():
    points, faces = sphere(2000)
    template = pk.Mesh(TEMPLATE.at(points), faces)
    placed = pk.place_landmarks([SCAN], template, template.vertices)
    assert errors(placed, ANIMAL.at(points)).mean() < 0.01
    ours, true = (pk.Mesh(x, faces).normals for x in (placed.coords[0], ANIMAL.at(points)))
    assert (ours * true).sum(axis=1).min() > 0.8


def test_points_keep_to_their_side_of_a_thin_wall_and_one_in_a_cavity_stays_there():
    def hollow(animal):
        outer, (points, faces) = animal.mesh(), sphere(1500)
        inner = pk.Mesh(animal.at(points), faces)
        return joined(outer, pk.Mesh(inner.vertices - 0.015 * inner.normals, faces[:, ::-1]))

    marks = np.vstack([MARKS, MARKS.mean(axis=0)])
    placed = pk.place_landmarks([hollow(ANIMAL)], hollow(TEMPLATE), marks).coords[0]
    assert SCAN.closest_points(placed[:-1]).distance.max() < 1e-9
    assert np.linalg.norm(placed[-1] - TRUTH.mean(axis=0)) < 0.1


def test_several_templates_average_out_their_digitising_errors():
    rng, animals = np.random.default_rng(0), {f"t{i}": Animal(i) for i in range(10, 15)}
    templates = {name: animal.mesh() for name, animal in animals.items()}
    noisy = [x.at(POINTS) + rng.normal(0, 0.01, (40, 3)) for x in animals.values()]
    marks = pk.Landmarks(noisy, templates)
    five = pk.place_landmarks([SCAN], templates, marks[::-1])
    one = pk.place_landmarks([SCAN], templates["t10"], marks["t10"])
    assert errors(five, TRUTH).mean() < 0.65 * errors(one, TRUTH).mean()
    listed = pk.place_landmarks([SCAN, templates["t10"]], [*templates.values()], noisy)
    assert_array_equal(listed.coords[0], five.coords[0])
    # A template that is also a specimen is placed as the others are.
    assert (
        errors(listed[1], animals["t10"].at(POINTS)).mean()
        < 0.8 * errors(marks["t10"], animals["t10"].at(POINTS)).mean()
    )


def test_templates_are_matched_by_label_and_their_disagreement_is_named():
    labels = [f"p{i}" for i in range(40)]
    named = pk.Landmarks(MARKS[None], labels=labels)
    placed = pk.place_landmarks([SCAN], [MESH, MESH], [named, named[:, ::-1]])
    assert errors(placed, TRUTH).mean() < 0.01
    with pytest.warns(pk.DataWarning, match="templates disagree"):
        assert pk.place_landmarks([SCAN], [MESH, MESH], [MARKS, MARKS[::-1]]).failed


def test_curves_and_patches_keep_their_roles_and_known_landmarks_their_places():
    labels = [f"p{i}" for i in range(40)]
    marks = pk.Landmarks(MARKS[None], labels=labels, curves=[range(5)], surfaces=range(20, 40))
    chosen = [17, 6, 12, 30]
    known = pk.Landmarks(TRUTH[None, chosen] + 0.001, ["b"], labels=[labels[i] for i in chosen])
    placed = pk.place_landmarks({"a": SCAN, "b": SCAN}, MESH, marks, known)
    assert (placed.labels, list(placed.surfaces)) == (marks.labels, list(range(20, 40)))
    assert_array_equal(placed.curves, marks.curves)
    assert_array_equal(placed.coords[1, chosen], known.coords[0])
    assert list(np.flatnonzero(placed.doubt[1] == 0)) == sorted(chosen)
    assert list(placed.quality["known"]) == [0, 4]
    unlabelled = pk.place_landmarks([SCAN], MESH, marks, TRUTH[5:20])
    assert_array_equal(unlabelled.coords[0, 5:20], TRUTH[5:20])


def test_known_landmarks_carry_a_template_to_a_very_different_shape():
    animal = Animal(2, bending=0.2)
    truth = animal.at(POINTS)
    known = np.where(np.arange(40)[:, None] % 4, np.nan, truth)
    assert errors(place(animal.mesh(), known={"one": known}), truth).mean() < 0.06


def test_wrong_known_landmarks_are_named():
    swapped = TRUTH.copy()
    swapped[[3, 36]] = TRUTH[[36, 3]]
    assert failure(SCAN, known=swapped).startswith(
        ("its known landmark 3 ", "its known landmark 36 ")
    )
    assert "RAS or LPS" in failure(SCAN, known=TRUTH * [-1, -1, 1])


def test_stated_frames_are_reconciled():
    template, scan = (pk.Mesh(x.vertices, x.faces, "RAS", "mm") for x in (MESH, SCAN))
    marks, known = (pk.Landmarks(x[None] * [-1, -1, 1], frame="LPS") for x in (MARKS, TRUTH[:30]))
    placed = pk.place_landmarks([scan], template, marks, known)
    assert errors(placed, TRUTH).mean() < 0.01
    assert (placed.frame, list(placed.table["units"])) == ("RAS", ["mm"])


@pytest.mark.parametrize("faces", [SCAN.faces, SCAN.faces[:, ::-1]], ids=["inward", "outward"])
def test_a_mirror_image_is_refused_or_kept(faces):
    mirror = pk.Mesh(SCAN.vertices * [1, -1, 1], faces)
    assert "mirrored='keep'" in failure(mirror)
    kept = place(mirror, mirrored="keep")
    assert errors(kept, TRUTH * [1, -1, 1]).mean() < 0.01
    assert kept.quality["mirrored"].all()


def test_a_symmetric_animal_is_not_taken_for_a_mirror_image():
    template, animal = Animal(0, 0.01, symmetric=True), Animal(3, symmetric=True)
    placed = pk.place_landmarks([animal.mesh()], template.mesh(), template.at(POINTS))
    assert errors(placed, animal.at(POINTS)).mean() < 0.02


@pytest.mark.parametrize("lost", [0.1, 0.5])
def test_a_fragment_lacks_the_landmarks_of_its_lost_part(lost):
    cut = np.quantile(SCAN.vertices[:, 0], lost)
    with pytest.warns(pk.DataWarning, match="'one': it lacks part"):
        placed = place(without(SCAN, SCAN.vertices[:, 0] < cut))
    missing = np.isnan(placed.coords[0, :, 0])
    assert missing[TRUTH[:, 0] < cut - 0.1].all()
    assert not missing[TRUTH[:, 0] > cut + 0.1].any()
    assert np.nanmean(errors(placed, TRUTH)) < 0.02


@pytest.mark.filterwarnings("ignore:check these specimens")
def test_holes_loose_parts_and_a_mount_are_ignored():
    centre = TRUTH.mean(axis=0)
    holed = without(SCAN, np.random.default_rng(0).random(2000) < 0.015)
    loose = joined(holed, ball(centre + 1.9, 0.3), ball(centre + 1e6, 0.1))
    mounted = joined(SCAN, ball(centre + 3, 2))
    for mesh in (loose, mounted):
        error = errors(place(mesh), TRUTH)
        assert np.nanmedian(error) < 0.01
        assert np.isnan(error).sum() < 4


def test_what_cannot_be_fitted_or_fits_in_two_ways_gets_no_landmarks():
    assert "unlike the template" in failure(Animal(2, species=2).mesh())
    twins = joined(SCAN, pk.Mesh(SCAN.vertices + 5, SCAN.faces))
    assert "more than one way" in failure(twins)
    assert "no triangles" in failure(pk.Mesh(SCAN.vertices, [[0, 0, 1]]))
    points, faces = sphere(500)
    egg = pk.Mesh(points * [3, 2, 1], faces)
    with pytest.warns(pk.DataWarning, match="more than one way"):
        pk.place_landmarks([egg], egg, egg.vertices[:5])


def test_a_specimen_far_more_deformed_than_the_rest_is_noted():
    meshes = [Animal(i, bending=0.12 if i == 3 else 0.01).mesh(800) for i in (1, 3, 4, 5, 6)]
    with pytest.warns(pk.DataWarning, match="'1': it differs"):
        assert pk.place_landmarks(meshes, MESH, MARKS).worst_first[0] == "1"


def test_every_input_may_be_a_path_and_sliding_reads_only_its_own_meshes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scans").mkdir()
    for name, mesh in {"scans/a": SCAN, "scans/b": MESH, "template": MESH}.items():
        pk.write_mesh(mesh, f"{name}.ply")
    pk.write_landmarks(pk.Landmarks(MARKS[None], ["template"]), "template.tps")
    pk.write_landmarks(pk.Landmarks(TRUTH[None, :5], ["a"]), "known.tps")
    placed = pk.place_landmarks("scans", "template.ply", "template.tps", "known.tps")
    assert_array_equal(placed.coords[0, :5], TRUTH[:5])
    listed = pk.place_landmarks("scans", ["template.ply"], ["template.tps"], "known.tps")
    assert_array_equal(listed.coords, placed.coords)
    (tmp_path / "scans/damaged.ply").write_text("ply")
    assert len(pk.gpa(placed, surfaces=range(30, 40), meshes=pk.read_meshes("scans"))) == 2
    with pytest.raises(pk.InputError, match=r"pk.read_meshes\('scans'\)"):
        pk.gpa(placed, surfaces=range(30, 40), meshes="scans")


def test_a_specimen_in_other_units_is_noted():
    meshes = [SCAN, pk.Mesh(SCAN.vertices * 1000, SCAN.faces), SCAN]
    with pytest.warns(pk.DataWarning, match=r"'1': it is 1e\+03 times the usual size"):
        pk.place_landmarks(meshes, MESH, MARKS)


def test_a_folder_is_held_a_mesh_at_a_time_and_a_bad_file_stops_nothing(tmp_path, monkeypatch):
    for name in ("a.ply", "b.stl", "d.obj"):
        pk.write_mesh(SCAN, tmp_path / name)
    (tmp_path / "c.ply").write_text("ply\nformat")
    held = []

    def read(path, **options):
        assert not any(mesh() for mesh in held)
        held.append(weakref.ref(mesh := pk.read_mesh(path, **options)))
        return mesh

    monkeypatch.setattr("phenokit.io.scans.read_mesh", read)
    with pk.options(threads=1), pytest.warns(pk.DataWarning, match=r"'c': .*c\.ply"):
        placed = pk.place_landmarks(tmp_path, MESH, MARKS)
    monkeypatch.undo()
    assert placed.drop_failed().ids == ("a", "b", "d")
    assert errors(placed.drop_failed(), TRUTH).mean() < 0.01
    titles = [ax.get_title("left") for ax in placed.plot_sheet(pk.read_meshes(tmp_path), 2).axes]
    assert titles[0].startswith("c FAILED")
    assert ": doubt 0.0" in titles[3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({}, MESH, MARKS), "no meshes"),
        (("nowhere", MESH, MARKS), "no folder"),
        (([MARKS], MESH, MARKS), r"meshes\[0\] must be a mesh"),
        (([SCAN], MESH, MARKS[:, :2]), "in 3D"),
        (([SCAN], MESH, MARKS + 50), "the template: only 0 of its 40 landmarks"),
        (([SCAN], MESH, MARKS * 1000), "the template: .* 0.001 times their size"),
        (([SCAN], MESH, MARKS * [-1, -1, 1]), "the template: .* half a turn"),
        (([SCAN], MESH, np.vstack([MARKS, [np.nan] * 3])), "lacks landmark 40"),
        (([SCAN], [MESH, MESH], MARKS), "1 specimens for 2 templates"),
        (([SCAN], [MESH, MESH], [MARKS, MARKS[1:]]), "template 1 has 39"),
        (([SCAN], MESH, MARKS[:5], TRUTH), "template only 5"),
        (({"skull_1": SCAN}, MESH, MARKS, {"skull-01": TRUTH}), "Near misses"),
        (({"a": SCAN, "b": SCAN}, MESH, MARKS, TRUTH), "with ids"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(pk.InputError, match=message):
        pk.place_landmarks(*arguments)
