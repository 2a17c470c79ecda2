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
