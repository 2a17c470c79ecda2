"""Meshes as other programs write them, and as we do."""

import contextlib
import struct

import numpy as np
import phenokit as pk
import pytest
import trimesh
from digitising import outward_ellipsoid
from numpy.testing import assert_allclose, assert_array_equal

EGG = outward_ellipsoid(40)
KINDS = [(kind, binary) for kind in ("ply", "stl", "vtk") for binary in (True, False)]
each_kind = pytest.mark.parametrize(("kind", "binary"), [*KINDS, ("obj", False)])
SQUARE = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [2, 2, 2]]
POINTS = "POINTS 5 float\n0 0 0 1 0 0 1 1 0\n0 1 0 2 2 2\n"


@each_kind
def test_what_is_written_is_read(tmp_path, kind, binary):
    path = tmp_path / f"egg.{kind}"
    pk.write_mesh(EGG, path, binary=binary)
    mesh = pk.read_mesh(path)
    corners = EGG.vertices[EGG.faces]
    is_single = (kind, binary) == ("stl", True)
    assert_array_equal(mesh.vertices[mesh.faces], corners.astype("f4") if is_single else corners)
    if kind != "stl":
        assert_array_equal(mesh.faces, EGG.faces)
    if kind != "vtk":
        assert_allclose(trimesh.load_mesh(path).triangles, corners, atol=1e-6)


@each_kind
@pytest.mark.parametrize("frame", [None, "RAS", "LPS"])
def test_a_mesh_stays_under_its_markups(tmp_path, kind, binary, frame):
    pk.write_mesh(
        pk.Mesh(EGG.vertices, EGG.faces, frame, "mm"), path := tmp_path / f"a.{kind}", binary=binary
    )
    pk.write_landmarks(pk.Landmarks(EGG.vertices[None], frame=frame), tmp_path / "a.mrk.json")
    for wanted in ("RAS", "LPS"):
        mesh = pk.read_mesh(path, frame=wanted)
        marks = pk.read_landmarks(tmp_path / "a.mrk.json", frame=wanted)
        assert (mesh.frame, mesh.units) == (wanted, "mm")
        assert mesh.closest_points(marks).distance.max() < 1e-6


def test_an_stl_states_the_outward_normals(tmp_path):
    pk.write_mesh(EGG, path := tmp_path / "egg.stl")
    stated = np.frombuffer(path.read_bytes(), "(4,3)<f4,<u2", offset=84)["f0"][:, 0]
    assert_allclose(stated, trimesh.Trimesh(EGG.vertices, EGG.faces).face_normals, atol=1e-6)


def test_a_mesh_that_stated_no_frame_is_not_given_one(save, tmp_path):
    plain = pk.read_mesh(save("v 1 0 0\nv 0 2 0\nv 0 0 3\nf 1 2 3\n"))
    pk.write_mesh(plain, path := tmp_path / "a.ply")
    assert b"SPACE" not in path.read_bytes()
    assert pk.read_mesh(path).frame is None
    pk.write_mesh(plain, path, frame="LPS")
    assert pk.read_mesh(path).vertices[0].tolist() == [-1, 0, 0]


@each_kind
def test_a_file_that_is_cut_short_is_refused(tmp_path, kind, binary):
    pk.write_mesh(EGG, path := tmp_path / f"egg.{kind}", binary=binary)
    content = path.read_bytes()
    # An OBJ declares nothing, so only the loss of all its faces can be told.
    for share in (0.02, 0.3, 0.6) if kind == "obj" else (0.02, 0.3, 0.6, 0.9, 0.99):
        path.write_bytes(content[: int(share * len(content))])
        with pytest.raises(pk.InputError, match="egg"):
            pk.read_mesh(path)


@each_kind
def test_spoilt_bytes_give_a_mesh_or_a_clear_error(tmp_path, kind, binary, recwarn):
    pk.write_mesh(EGG, path := tmp_path / f"egg.{kind}", binary=binary)
    content, rng = path.read_bytes(), np.random.default_rng(0)
    for at in [*rng.integers(250, size=30), *rng.integers(len(content), size=30)]:
        path.write_bytes(content[:at] + rng.bytes(1 + at % 2) + content[at + 1 :])
        with contextlib.suppress(pk.InputError):
            assert np.isfinite(pk.read_mesh(path).vertices).all()
    assert {warning.category for warning in recwarn} <= {pk.DataWarning}


@pytest.mark.parametrize(("kind", "binary"), [kind for kind in KINDS if kind != ("stl", False)])
def test_a_billion_faces_are_refused_at_once(tmp_path, kind, binary):
    pk.write_mesh(EGG, path := tmp_path / f"egg.{kind}", binary=binary)
    content = path.read_bytes()
    if kind == "stl":
        content = content[:80] + struct.pack("<I", 10**9) + content[84:]
    for word in (b"face", b"POLYGONS"):
        content = content.replace(word + b" 76", word + b" 1000000000")
    path.write_bytes(content)
    with pytest.raises(pk.InputError, match="declares 1,000,000,000"):
        pk.read_mesh(path)


@each_kind
@pytest.mark.parametrize("spelt", ["nan", "inf", "-nan(ind)", "1.#QNAN0", "-1e999"])
def test_an_undefined_vertex_is_dropped_with_its_faces(tmp_path, kind, binary, spelt):
    vertices = EGG.vertices.astype("f4").astype(float)
    vertices[7, 1] = 777.25
    pk.write_mesh(pk.Mesh(vertices, EGG.faces), path := tmp_path / f"egg.{kind}", binary=binary)
    old, new = b"777.25", spelt.encode()
    if binary:
        code = ">f" if kind == "vtk" else "<f"
        old, new = (struct.pack(code, x) for x in (777.25, np.inf if spelt == "inf" else np.nan))
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.warns(pk.DataWarning, match=r"egg\.\w+: dropped 1 of 40 vertices"):
        mesh = pk.read_mesh(path)
    assert_array_equal(mesh.vertices[mesh.faces], vertices[EGG.faces[(EGG.faces != 7).all(axis=1)]])


@pytest.mark.parametrize(("order", "name"), [("<", "little"), (">", "big")])
def test_binary_ply_with_other_properties_and_polygons(save, order, name):
    header = (
        f"ply\r\nformat binary_{name}_endian 1.0\r\nelement vertex 5\nproperty uchar red\n"
        "property double z\nproperty short x\nproperty float32 y\nelement face 2\n"
        "property list uchar float texcoord\nproperty list ushort uint vertex_index\n"
        "property int flags\nelement edge 1\nproperty int a\nend_header\r\n"
    )
    body = b"".join(struct.pack(order + "Bdhf", 255, z, -x, y) for x, y, z in SQUARE)
    body += struct.pack(order + "BfH4Ii", 1, 0.5, 4, 0, 1, 2, 3, 9)
    body += struct.pack(order + "BH3Iii", 0, 3, 2, 1, 4, 9, 0)
    mesh = pk.read_mesh(save(header.encode() + body))
    assert_array_equal(mesh.vertices * [-1, 1, 1], SQUARE)
    assert mesh.faces.tolist() == [[0, 1, 2], [0, 2, 3], [2, 1, 4]]


def test_ply_strips(save):
    text = "ply\nformat ascii 1.0\nelement vertex 5\nproperty float x\nproperty float y\n"
    text += "property float z\nelement tristrips 1\nproperty list int int vertex_indices\n"
    text += "end_header\n" + "".join(f"{x} {y} {z}\n" for x, y, z in SQUARE)
    mesh = pk.read_mesh(save(text + "8 0 1 3 2 -1 2 1 4\n"))
    assert mesh.faces.tolist() == [[0, 1, 3], [3, 1, 2], [2, 1, 4]]
    with pytest.raises(pk.InputError, match="line 10"):
        pk.read_mesh(save(text.replace("0 0 0\n", "0 0 0 255\n") + "3 0 1 2\n"))
    with pytest.raises(pk.InputError, match="more than its header declares"):
        pk.read_mesh(save(text + "3 0 1 2\n3 0 2 3\n"))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "body",
    [
        f"POLYDATA\n{POINTS}LINES 1 3\n2 0 1\nPOLYGONS 2 9\n4 0 1 2 3\n3 2 1 4\nPOINT_DATA 5\nx",
        f"POLYDATA\n{POINTS}TRIANGLE_STRIPS 3 12\n3 0 1 2\n3 0 2 3\n3 2 1 4\n",
        "POLYDATA\nFIELD FieldData 2\nSPACE 1 2 string\n\nLPS\n\nage 1 2 double\n3 4\n"
        f"{POINTS}METADATA\nINFORMATION 1\nNAME L2_NORM_RANGE LOCATION vtkDataArray\nDATA 2 0 3\n\n"
        "POLYGONS 3 7\nOFFSETS vtktypeint64\n0 4 7\nCONNECTIVITY vtktypeint64\n0 1 2 3 2 1 4\n",
        f"UNSTRUCTURED_GRID\n{POINTS}CELLS 3 11\n4 0 1 2 3\n1 4\n3 2 1 4\nCELL_TYPES 3\n9 1 5\n",
    ],
    ids=["polygons", "strips", "version 5", "grid"],
)
def test_kinds_of_vtk(save, body, ending):
    text = f"# vtk DataFile Version 5.1\n3D Slicer output. SPACE=LPS\nASCII\nDATASET {body}"
    mesh = pk.read_mesh(save(text.replace("\n", ending).encode()))
    assert_array_equal(mesh.vertices * [-1, -1, 1], SQUARE)
    assert mesh.faces.tolist() == [[0, 1, 2], [0, 2, 3], [2, 1, 4]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda path: pk.write_mesh(EGG, path.with_suffix(".txt")), "'.ply'"),
        (lambda path: pk.write_mesh(EGG.vertices, path), "must be a mesh"),
        (lambda path: pk.write_mesh(pk.Mesh(SQUARE, [[0, 1, 2]], "RAS"), path, frame="LPS"), "RAS"),
        (lambda path: pk.write_mesh(pk.Mesh(1e60 * EGG.vertices, EGG.faces), path), "too large"),
    ],
)
def test_a_refusal_leaves_the_old_file(tmp_path, call, message):
    (path := tmp_path / "a.stl").write_text("old")
    with pytest.raises(pk.InputError, match=message):
        call(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
