"""What the report says."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from phenokit.cli.report import figures, methods
from phenokit.cli.report.markup import Html, document, number, picture, table, tag
from phenokit.cli.report.methods import counted
from phenokit.cli.report.study import MAX_GROUPS, Study
from phenokit.errors import listing
from phenokit.formula import TYPE_NAMES

LEAST_LISTED, MOST_LISTED = 5, 50
SMALL_GROUP = 3


def _checks(study: Study) -> Iterator[Html]:
    given, aligned, fit = study.given, study["aligned"], study["fit"]
    facts = [f"{counted(len(aligned), 'specimen')} from {given['landmarks']} were analysed."]
    if given["exclude"]:
        facts.append(f"Excluded on request: {listing(given['exclude'], MOST_LISTED)}.")
    if incomplete := [aligned.ids[row] for row in np.flatnonzero(study.estimated)]:
        facts.append(f"Missing landmarks were estimated in {listing(incomplete, MOST_LISTED)}.")
    else:
        facts.append("No landmark is missing.")
    if given["data"] is not None:
        spare = len(study["table"]) - len(aligned)
        unused = f", which has {counted(spare, 'more row')}" if spare else ""
        facts.append(f"Each specimen has exactly one row in {given['data']}{unused}.")
    if not fit.dropped:
        facts.append("Every specimen has all the values that the model needs.")
    yield tag("ul", *(tag("li", fact) for fact in facts))
    yield from (tag("p", text, class_="warning") for text in study.warnings)
    for name, levels in fit.factors.items():
        sizes = levels.value_counts(sort=False)
        if len(sizes) > MAX_GROUPS:
            yield tag("p", f"{name}: {len(sizes)} levels of {sizes.min()} to {sizes.max()} each.")
            continue
        yield table(sizes.to_frame("n"), name, {"n": "Specimens"})
        if small := list(sizes.index[sizes < SMALL_GROUP]):
            text = f"Fewer than {SMALL_GROUP} specimens have {name} {listing(small)}."
            yield tag("p", f"{text} Check that no label is misspelt.", class_="warning")
    for name, count in study.possible_codes.items():
        text = (
            f"{name} has only {count} values, all whole numbers, and was fitted as a quantity with "
            "a slope. If they are the codes of groups, write "
        )
        yield tag("p", text, tag("code", f"C({name})"), " in the formula.", class_="warning")


def _outliers(study: Study) -> Iterator[Html]:
    found = study["outliers"]
    # People count landmarks from 1, as their digitisers do.
    found = replace(found, labels=found.labels or tuple(map(str, range(1, len(found.median) + 1))))
    flagged = int(found.flagged.sum())
    far = f"further than {number(found.threshold)} from the median shape"
    if flagged:
        text = (
            f"Of {len(found.distance)} specimens, {flagged} lay {far} or showed a likely error. "
            "They were not removed. Check them, and correct them or make the report again with "
        )
        yield tag("p", text, tag("code", "--exclude ID"), ".")
    else:
        yield tag("p", f"No specimen lies {far}, or shows a likely digitising error.")
    rows = found.table.head(min(max(flagged, LEAST_LISTED), MOST_LISTED))
    rows = rows.assign(
        outlier=np.where(rows["outlier"], "yes", "no"),
        landmarks=[", ".join(row) for row in rows["landmarks"]],
    )
    headings = {"distance": "Distance", "outlier": "Suspect"}
    if any(found.causes):
        headings |= {"cause": "Likely cause", "landmarks": "Landmarks"}
    yield table(rows, "Specimen", headings, id="outliers-table")
    caption = "Each specimen's distance from the median shape. The line is the upper fence."
    yield picture(figures.result(found), caption)


def _alignment(study: Study) -> Iterator[Html]:
    aligned = study["aligned"]
    if study.came_aligned:
        yield tag("p", "The file's coordinates are superimposed already, and are used as they are.")
    else:
        slid = " Semilandmarks slid along their curves." if aligned.slid is not None else ""
        flips = int(aligned.table["flipped"].sum()) if study.given["mirrored"] == "flip" else 0
        how = f"after reflecting {counted(flips, 'specimen')}" if flips else "without reflection"
        yield tag("p", f"Position, size and orientation were removed, {how}.{slid}")
    if aligned.size_problem is None:
        least, median, most = map(number, np.quantile(aligned.size, [0, 0.5, 1]).tolist())
        yield tag("p", f"Centroid size runs from {least} to {most}, with a median of {median}.")
    else:
        yield tag("p", f"Sizes are not known: {aligned.size_problem}.")
    yield picture(figures.alignment(study), "All specimens (grey), and their mean shape (black).")
    if (surface := study.surface) is not None:
        caption = f"The surface of {surface.specimen}, warped to the mean shape, from three sides."
        yield picture(figures.mean_surface(study, surface), caption)


def _morphospace(study: Study) -> Iterator[Html]:
    shares = study["pca"].proportion.head(2)
    parts = " and ".join(f"{name} holds {share:.1%}" for name, share in shares.items())
    yield tag("p", f"Of all variation in shape, {parts}.")
    color = figures.colouring(study)
    by = "" if color is None else f", by {color.name}"
    caption = f"Specimens on the principal components{by}, and the variance of each component."
    yield picture(figures.morphospace(study), caption)


def _phylogeny(study: Study) -> Iterator[Html]:
    signal = study["signal"]
    text = (
        "Phylogenetic signal is the multivariate K, which is near 1 under Brownian motion and "
        "smaller where relatives are less alike. Its P tests for no signal."
    )
    yield tag("p", text)
    headings = {"statistic": "K", "z": "Z", "p": "P"}
    yield table(signal.table, "Signal", headings, id="signal-table")
    caption = "The species on their principal components, joined by the tree's estimated ancestors."
    yield picture(figures.phylomorphospace(study), caption)


def _anova(study: Study) -> Iterator[Html]:
    anova = study["anova"]
    kind = anova.settings["type"]
    after = {1: "those above it", 2: "all that do not contain it", 3: "all others"}[kind]
    yield tag(
        "p",
        f"With type {TYPE_NAMES[kind]} sums of squares, each term is adjusted for {after}. R² is "
        "its share of the total variation, and Z its effect size.",
    )
    headings = {"df": "df", "ss": "SS", "ms": "MS", "r2": "R²", "f": "F", "z": "Z", "p": "P"}
    yield table(anova.table, "Term", headings, id="anova-table")
    # Beyond the model and its rows, the heading names the test and any term that it treats apart.
    notes = str(anova).partition("\n\n")[0].splitlines()[2:]
    yield tag("ul", *(tag("li", note) for note in notes if not note.endswith("sums of squares")))
    if terms := int(anova.table["p"].notna().sum()) * bool(anova.settings["permutations"]):
        least = 1 / (anova.settings["permutations"] + 1)
        caption = (
            f"Each observed F beside its null distribution. The least possible P is {least:.3g}."
        )
        yield picture(figures.result(anova, height=min(1.2 + 0.8 * terms, 12)), caption)


def _pairs(study: Study) -> Iterator[Html]:
    if not study.comparisons:
        yield tag("p", "The model has no groups to compare.")
    interactions = [term for term in study["anova"].table.index if ":" in term]
    for position, (name, test) in enumerate(study.comparisons.items(), 1):
        yield tag("h3", name)
        if isinstance(test, str):
            yield tag("p", f"Not compared: {test}.", class_="warning")
            continue
        text = "Distances between the groups' means, with any covariate at its average."
        if crossed := [x for x in interactions if x != name and name in x.split(":")]:
            text += f" As the model has {', '.join(crossed)}, they describe only the average case."
        yield tag("p", text, " The adjusted P allows for testing all these pairs.")
        headings = {"statistic": "Distance", "upper": "95% limit of the null", "z": "Z"}
        headings |= {"p": "P", "p_adjusted": "Adjusted P"}
        yield table(test.table, "Pair", headings, id=f"pairs{position}-table")
        if 3 < len(test.groups) <= MAX_GROUPS and test.settings["permutations"]:
            caption = "Distances between groups. Those that share a letter do not differ."
            yield picture(figures.result(test, 7, 5), caption)


def _differences(study: Study) -> Iterator[Html]:
    pca, drawn = study["pca"], {}
    for name, test in study.tests.items():
        if study["fit"].formula.partition("~")[0].strip() == "shape":
            shapes = dict(list(test.shapes.items())[: figures.MAX_SHAPES])
            which = "each" if len(shapes) == len(test.groups) else f"the first {len(shapes)} of"
            drawn[f"The mean shape for {which} {name}"] = shapes
    for component in pca.components[:2]:
        ends = zip(("minimum", "maximum"), pca.extremes(component), strict=True)
        drawn[f"The ends of {component}"] = {f"{component} {end}": shape for end, shape in ends}
    if study.surface is not None:
        yield tag(
            "p",
            "Red is where the surface moves outwards, and blue inwards, before any magnification. "
            "Between the landmarks it is interpolated, and was not measured.",
        )
    for subject, shapes in drawn.items():
        figure, magnify = figures.differences(study, shapes)
        scale = "not magnified" if magnify == 1 else f"magnified {magnify} times"
        yield picture(figure, f"{subject}, as a change from the overall mean ({scale}).")


def _methods(study: Study) -> Iterator[Html]:
    yield tag("p", methods.paragraph(study))
    yield tag("ul", *(tag("li", text) for text in methods.references(study)), class_="references")


def _code(study: Study) -> Iterator[Html]:
    yield tag("p", "In the folder where the report was made, this Python gives the same numbers.")
    yield tag("pre", tag("code", str(study.script), id="script"))


SECTIONS: dict[str, Callable[[Study], Iterator[Html]]] = {
    "Data checks": _checks,
    "Outliers": _outliers,
    "Alignment": _alignment,
    "Morphospace": _morphospace,
    "Phylogeny": _phylogeny,
    "ANOVA": _anova,
    "PGLS": _anova,
    "Pairwise tests": _pairs,
    "Shape differences": _differences,
    "Methods": _methods,
    "Code": _code,
}


def page(study: Study) -> str:
    given, fit = study.given, study["fit"]
    title = given["title"] or f"Shape analysis of {Path(given['landmarks']).name}"
    _, landmarks, dimensions = study["aligned"].coords.shape
    facts = {
        "Specimens": f"{fit.n_observations:,}",
        "Landmarks": f"{landmarks:,} in {dimensions}D",
        "Explained": f"{fit.r2:.1%}",
        "Suspect specimens": f"{study['outliers'].flagged.sum():,}",
        "Warnings": len(study.warnings),
    }
    absent = ("ANOVA",) if given["tree"] else ("Phylogeny", "PGLS")
    anchors = {name: name.lower().replace(" ", "-") for name in SECTIONS if name not in absent}
    header = tag(
        "header",
        tag("h1", title),
        tag("p", tag("code", fit.formula)),
        tag("dl", *(tag("div", tag("dt", name), tag("dd", x)) for name, x in facts.items())),
        tag("nav", *(tag("a", name, href=f"#{anchor}") for name, anchor in anchors.items())),
    )
    sections = [
        tag("section", tag("h2", name), *SECTIONS[name](study), id=anchor)
        for name, anchor in anchors.items()
    ]
    return document(title, header, tag("main", *sections))
