import phenokit as pk


def test_only_a_tensor_on_a_tree_prints_the_caution_about_its_p():
    tree = pk.simulate_tree(6, seed=1)
    data = pk.simulate_trends(tree, 15, seed=1)
    assert "too small a P" in repr(pk.gam("y ~ te(time, species)", data, tree=tree))
    assert "too small a P" not in repr(pk.gam("y ~ s(time) + s(species)", data, tree=tree))
