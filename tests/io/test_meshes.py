import phenokit as pk
import pytest
import trimesh
from numpy.testing import assert_allclose

PLY = (
    "ply\nformat ascii 1.0\ncomment SPACE=LPS\nelement vertex 4\nproperty float x\n"
    "property float y\nproperty float z\nelement face 1\nproperty list uchar int vertex_indices\n"
    "end_header\n1 2 3\n1 2 3\n0 1 0\n0 0 1\n3 0 2 3\n"
)


@pytest.mark.parametrize("kind", ["ply", "stl", "stl_ascii", "obj"])
def test_formats_are_told_by_content(save, kind):
    ball = trimesh.creation.icosphere(1)
    mesh = pk.read_mesh(save(ball.export(file_type=kind)))
    assert len(mesh.vertices) == len(ball.vertices)
    assert_allclose(mesh.vertices[mesh.faces], ball.triangles, atol=1e-6)


def test_vertices_keep_their_order_and_follow_slicers_frame(save):
    assert pk.read_mesh(save(PLY)).vertices[:2].tolist() == [[-1, -2, 3]] * 2
    assert pk.read_mesh(save(PLY), frame="LPS").vertices[0].tolist() == [1, 2, 3]


def test_obj_with_textures_groups_and_quads(save):
    text = "mtllib a.mtl\nv 9 9 9\nv 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvt 0 0\nusemtl a\n"
    mesh = pk.read_mesh(save(text + "f 2/1 3/1 4/1 5/1\nusemtl b\nf 2 3 5\n"))
    assert (mesh.vertices[:, 0].tolist(), len(mesh.faces)) == ([9, 0, 1, 1, 0], 3)


@pytest.mark.parametrize(
    "text",
    [
        PLY.replace("vertex 4", "vertex 1000000000"),
        PLY[:-8],
        PLY.replace("2 3\n", "2 9\n").replace("3 0 2 9", "3 0 2 7"),
        "v 0 0 0",
        "LM=3",
    ],
    ids=["billion", "cut short", "out of range", "no faces", "other"],
)
def test_damage_is_refused(save, text):
    with pytest.raises(pk.InputError, match=r"sample\.txt"):
        pk.read_mesh(save(text))


TRIANGLE = "v 1 0 0\nv 0 2 0\nv 0 0 3\nf 1 2 3\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_obj_statements(save, ending):
    part = "# from C:\\scans\\\n  v {0} 0 0 # tip\nv {0} 2 0 1 0 0\n"
    part += "v {0} 0 \\\n3\nf -3//1 -2//1 \\\n-1//1\n"
    mesh = pk.read_mesh(save((part.format(1) + part.format(5)).replace("\n", ending)))
    assert mesh.faces.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert mesh.vertices[3:].tolist() == [[5, 0, 0], [5, 2, 0], [5, 0, 3]]


@pytest.mark.parametrize("line", ["f 0 1 2", "f -4 1 2", "f 1 2", "v 1 2", "v 1 2 x"])
def test_a_faulty_obj_line_is_named(save, line):
    with pytest.raises(pk.InputError, match="line 5"):
        pk.read_mesh(save(TRIANGLE + line))


@pytest.mark.parametrize("unit", ["10.000000 mm", "1 cm", "1e4 µm"])
def test_an_obj_that_states_its_unit_comes_in_millimetres(save, unit):
    path = save(f"# vertex coordinates are measured in units, where 1 unit = {unit}\n{TRIANGLE}")
    assert pk.read_mesh(path).vertices.max() == 30
    assert pk.read_mesh(path, scale=False).vertices.max() == 3


def test_an_unknown_unit_is_refused(save):
    with pytest.raises(pk.InputError, match="scale=False"):
        pk.read_mesh(save(f"# 1 unit = 1 furlong\n{TRIANGLE}"))


@pytest.mark.parametrize("kind", ["ply", "stl_ascii", "obj"])
def test_free_text_may_be_in_any_encoding(save, kind):
    ball = trimesh.creation.icosphere(1)
    content = ball.export(file_type=kind)
    content = content if isinstance(content, bytes) else content.encode()
    note = "Schädel, element vertex 9".encode("cp1252")
    old, new = {
        "ply": (b"element", b"comment " + note + b"\nelement"),
        "stl_ascii": (b"solid", b"solid " + note),
        "obj": (b"v ", b"g " + note + b"\nv "),
    }[kind]
    mesh = pk.read_mesh(save(content.replace(old, new, 1)))
    assert_allclose(mesh.vertices[mesh.faces], ball.triangles, atol=1e-6)
