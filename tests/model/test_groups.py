"""The labels of groups in new rows."""

import numpy as np
import phenokit as pk
import pytest

Y = [1, 2, 3, 21, 22, 23, 5, 6, 8, 9, 11, 12]
every_model = pytest.mark.parametrize(
    ("model", "term"),
    [
        (pk.lmm, "(1 | site)"),
        (pk.glmm, "(1 | site)"),
        (pk.gam, "(1 | site)"),
        (pk.gam, 's(site, bs="re")'),
    ],
)


@every_model
def test_a_misspelt_group_is_named_and_a_new_one_is_not(model, term):
    sites = ["Site_1", "Site_2", "Río Negro", "woodland"]
    fit = model(f"y ~ {term}", {"y": Y, "site": np.repeat(sites, 3)})
    slips = {
        "Site_2": ["site_2", "Site 2", "Site2", "Site-02", "SITE__2"],
        "Río Negro": ["Rio Negro", "Río  Negro"],
        "woodland": ["wodland", "woodalnd", "woodlamd"],
    }
    for meant, given in ((meant, x) for meant, own in slips.items() for x in own):
        with pytest.warns(pk.DataWarning, match=f"did you mean '{meant}'"):
            fit.predict({"site": [given]})
    new = fit.predict({"site": ["Site_5", "Site_12", "Site_20", "wetland"]})
    assert np.ptp(new) == 0


@every_model
def test_a_group_that_is_written_another_way_is_found(model, term):
    for fitted, given in [
        (["01", "02", "03", "04"], 2),
        ([1, 2, 3, 4], 2.0),
        ([1, 2, 3, 4], " 2"),
        (["a", "\N{LATIN SMALL LETTER E WITH ACUTE}", "c", "d"], "e\N{COMBINING ACUTE ACCENT}"),
    ]:
        fit = model(f"y ~ {term}", {"y": Y, "site": np.repeat(fitted, 3)})
        assert fit.predict({"site": [given]}).item() == pytest.approx(fit.fitted.iloc[3])
    fit = model(f"y ~ {term}", {"y": Y, "site": np.repeat([1, 2, 3, 4], 3)})
    with pytest.warns(pk.DataWarning, match="did you mean '2', '3'"):
        fit.predict({"site": ["02", "3.0"]})
