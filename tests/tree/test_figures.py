"""Painted trees, coloured landmarks and crowded morphospaces."""

from itertools import combinations

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose
from phenokit.plot import PALETTE

PAINTED = pk.Tree.from_newick("((a:{sea,1},b:{land,0.25:sea,0.25}):{sea,0.5:land,1.5},c:{land,3});")


@pytest.mark.parametrize("layout", ["rectangle", "fan"])
def test_segments_lie_at_their_depths_in_their_colours(layout):
    ax = PAINTED.plot(layout=layout, pies=pd.DataFrame({"sea": [0.75], "land": [0.25]}, [1]))
    lines, pies = ax.collections[2:4]
    paths = np.array(lines.get_segments())
    depths = np.linalg.norm(paths, axis=2) if layout == "fan" else paths[..., 0]
    assert_allclose(depths, [[0, 1.5], [1.5, 2], [2, 3], [2, 2.25], [2.25, 2.5], [0, 3]])
    assert [PALETTE.index(to_hex(x).upper()) for x in lines.get_colors()] == [0, 1, 1, 1, 0, 0]
    assert [PALETTE.index(to_hex(x).upper()) for x in pies.get_facecolors()] == [1, 0]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["land", "sea"]


def test_ages_count_back_from_the_latest_tip():
    ax = PAINTED.plot(ages=True, branches=np.arange(1.0, 6), log=True)
    assert_allclose([float(text.get_text()) for text in ax.get_xticklabels()], 3 - ax.get_xticks())
    assert (ax.get_xlabel(), PAINTED.plot().get_xlabel()) == ("Age", "Distance from the root")
    with pytest.raises(pk.InputError, match="each of the 5 nodes"):
        PAINTED.plot(branches=[1, 2, 3])
    with pytest.raises(pk.InputError, match="indexed by node"):
        PAINTED.plot(pies=pd.DataFrame({"sea": [1]}, ["a"]))


def species(count):
    ring = np.column_stack([2 * np.cos(np.arange(8) * 0.8), np.sin(np.arange(8) * 0.8)])
    coords = ring + np.random.default_rng(0).normal(0, 0.05, (count, 8, 2))
    return pk.gpa(pk.Landmarks(coords, [f"Genus_species_{i}" for i in range(count)]))


def test_landmarks_are_coloured_by_their_variance():
    aligned = species(20)
    ax = pk.plot_shapes(aligned, values="variance")
    variances = aligned.coords.var(axis=0, ddof=1).sum(axis=1)
    assert_allclose(ax.figure.axes[1].get_ylim(), [variances.min(), variances.max()])
    reordered = pk.plot_shapes(aligned, values=pd.Series(variances)[::-1])
    assert_allclose(reordered.collections[-1].get_facecolors(), ax.collections[-1].get_facecolors())


def test_a_crowded_morphospace_keeps_labels_apart_and_room_for_the_data():
    components = pk.pca(species(150))
    with pytest.warns(pk.DataWarning, match=r"\d+ of 150 labels were left out"):
        ax = components.plot(labels=True, shapes="grid")
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) > 25
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert ax.get_title("right") == f"{150 - len(boxes)} of 150 labels left out"
    spans = np.ptp(components.scores.iloc[:, :2].to_numpy(), axis=0)
    assert (spans / ax.viewLim.size).max() > 0.7
