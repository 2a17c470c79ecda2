"""Additive models on data as people type them."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from phenokit.cli import main

TREE = pk.simulate_tree(6, seed=1).rename(lambda tip: f"Poa_{tip}")
DATA = pk.simulate_trends(TREE, 15, seed=1)
FS = 'y ~ s(time, k=5) + s(time, species, bs="fs", k=4)'
WALK = 'y ~ te(time, species, bs="mrf", k=[5, "full"])'


def with_cell(data, column, value):
    return data.assign(**{column: data[column].astype(object).mask(data.index == 3, value)})


@pytest.mark.parametrize(
    "term", ['s({}, bs="re")', 's(time, {}, bs="fs", k=4)', "s(time, by={}, k=4)"]
)
def test_a_stray_space_or_a_blank_makes_no_group(term):
    spaced = with_cell(DATA, "species", DATA["species"][3] + " ")
    with pytest.raises(pk.InputError, match="in several forms"):
        pk.gam("y ~ " + term.format("species"), spaced)
    with pytest.raises(pk.InputError, match="is blank"):
        pk.gam("y ~ " + term.format("species"), with_cell(DATA, "species", " "))


def test_declared_groups_stay_apart():
    spaced = with_cell(DATA, "species", DATA["species"][3] + " ")
    fit = pk.gam('y ~ s(C(species), bs="re", sp=1)', spaced)
    assert fit.predict().round(9).nunique() == 7


def test_new_rows_find_their_group_despite_spaces_and_near_misses_are_named():
    fit, new = pk.gam(FS, DATA), DATA.head(3)
    assert_allclose(fit.predict(new.assign(species=new["species"] + " ")), fit.predict(new))
    with pytest.warns(pk.DataWarning, match="did you mean 'Poa_t1'"):
        near = fit.predict(new.assign(species="poa t1"))
    assert_allclose(near, fit.predict(new.assign(species="other")))


@pytest.mark.parametrize("term", ["s(x)", 's(x, species, bs="re")', "s(time, by=x)"])
def test_a_typo_among_numbers_is_named(term):
    with pytest.raises(pk.InputError, match=r"'x' is not numeric.*'4o'"):
        pk.gam(f"y ~ {term}", with_cell(DATA.assign(x=DATA["time"] + 0.5), "x", "4o"))


def test_ids_that_are_mostly_whole_numbers_are_groups():
    data = DATA.assign(plot=np.resize(["1", "2", "3", "3b"], len(DATA)))
    assert len(pk.gam('y ~ s(plot, species, bs="re")', data).smooths) == 1


def test_a_time_that_is_taken_for_the_group_is_pointed_out():
    data = DATA.assign(species=pd.factorize(DATA["species"])[0])
    with pytest.warns(pk.DataWarning, match=r"write C\(species\)"):
        pk.gam('y ~ s(time, k=5) + s(species, time, bs="fs", k=4)', data)
    assert_allclose(pk.gam(FS, data).fitted, pk.gam(FS, DATA).fitted, atol=1e-6)


def test_a_forecast_beyond_the_walk_says_where_it_ends():
    fit = pk.gam(WALK, DATA, tree=TREE, penalties={"time": pk.random_walk(range(1, 16))})
    with pytest.raises(pk.InputError, match=r"16.\. The penalty runs from 1 to 15"):
        fit.predict(DATA.assign(time=16))


def test_a_smooth_shrunk_to_nothing_is_drawn_flat():
    fit = pk.gam('y ~ s(time, k=5) + s(species, bs="re", sp=1e9)', DATA)
    assert fit.plot(term=1).get_ylim()[1] > 0.1
    plt.close("all")


def test_traits_simulated_with_the_same_seed_are_unrelated_to_the_trends():
    tree = pk.Tree.from_newick("(" + ",".join(f"t{i}:1" for i in range(200)) + ");")
    squares = []
    for seed in range(10):
        trends = pk.simulate_trends(tree, 10, seed=seed)["truth"].to_numpy().reshape(200, 10)
        trait = tree.simulate(1, seed=seed).to_numpy().ravel()
        squares.append(np.corrcoef(trait, trends[:, -1] - trends[:, 0])[0, 1] ** 2)
    assert np.mean(squares) < 0.02


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tree.nwk").write_text(TREE.to_newick(), "utf-8")

    def run(data, *arguments):
        data.to_csv("trends.csv", index=False)
        with pytest.raises(SystemExit) as stopped:
            main(["gam", "trends.csv", "-f", WALK, "--tree", "tree.nwk", *arguments])
        return stopped.value.code, capsys.readouterr().err

    return run


def test_the_command_forecasts_new_rows_of_species_spelt_with_spaces(run):
    data = DATA[DATA["species"] != "Poa_t2"]
    new = pd.DataFrame({"species": ["Poa_t1", "Poa_t2"], "time": [15, 18]})
    spaced = [x.assign(species=x["species"].str.replace("_", " ")) for x in (data, new)]
    spaced[1].to_csv("new.csv", index=False)
    assert run(spaced[0], "--new", "new.csv", "--predictions", "fit.csv")[0] == 0
    fit = pk.gam(WALK, data, tree=TREE, penalties={"time": pk.random_walk([*range(1, 16), 18])})
    assert_allclose(pd.read_csv("fit.csv")["fit"], fit.predict(new), rtol=1e-6)


def test_the_command_names_a_typo_among_the_times(run):
    status, error = run(with_cell(DATA, "time", "4o"))
    assert status == 1
    assert "'4o'" in error
