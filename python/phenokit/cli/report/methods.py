"""The paragraph of methods: only what was done, with its settings."""

from collections.abc import Iterator

from phenokit.cli.report.study import Study
from phenokit.formula import TYPE_NAMES


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _shapes(study: Study) -> Iterator[str]:
    aligned = study["aligned"]
    n, landmarks, dimensions = aligned.coords.shape
    yield f"We analysed {landmarks} landmarks in {dimensions} dimensions on {n:,} specimens."
    if excluded := set(study.given["exclude"]):
        yield f"We had excluded {counted(len(excluded), 'other specimen')}."
    if study.given["resample"]:
        yield f"Curves were resampled to {study.given['resample']} evenly spaced points."
    if missing := int(study.estimated.sum()):
        yield f"We estimated {counted(missing, 'missing landmark')} by thin-plate spline."
    may_flip = study.given["mirrored"] == "flip" and not study.came_aligned
    if may_flip and (flips := int(aligned.table["flipped"].sum())):
        yield f"We reflected {counted(flips, 'mirrored specimen')}."
    if study.came_aligned:
        yield "The coordinates were superimposed already, and were used as they are."
    else:
        yield (
            "Specimens were superimposed by generalised Procrustes analysis (Rohlf and Slice "
            "1990), and projected onto the tangent space at their mean."
        )
    if aligned.slid is not None:
        yield "Semilandmarks slid so as to minimise bending energy (Bookstein 1997)."
    yield "Variation in shape was summarised by principal components."
    if study.surface is not None:
        yield (
            f"Shapes were drawn by warping the surface of {study.surface.specimen} with a "
            "thin-plate spline."
        )


def _model(study: Study) -> Iterator[str]:
    fit, given, settings = study["fit"], study.given, study["anova"].settings
    yield f"We fitted the linear model {fit.formula} by {fit.settings['method']}."
    if given["outgroup"] or given["root"] == "midpoint":
        where = f"by {', '.join(given['outgroup'])}" if given["outgroup"] else "at its midpoint"
        yield f"The tree was rooted {where}."
    if given["tree"]:
        yield "Phylogenetic signal was measured by the multivariate K (Adams 2014)."
    if fit.dropped:
        yield f"It left out {counted(len(fit.dropped), 'specimen')} for lack of a value."
    if given["weights"]:
        yield f"Specimens were weighted by {given['weights']}."
    if given["subjects"]:
        yield f"Specimens with the same {given['subjects']} were treated as repeated measures."
    squares = f"type {TYPE_NAMES[settings['type']]} sums of squares"
    if not settings["permutations"]:
        yield f"We computed {squares}, without tests."
        return
    classical = settings["equal_variance"]
    within = f" within {given['blocks']}" if given["blocks"] else ""
    source = ", drawn as in the R package RRPP" if given["like_r"] else ""
    count = counted(settings["permutations"], "permutation" if classical else "draw")
    draws = f"{count}{within} (seed {settings['seed']}{source})"
    if classical:
        yield (
            f"Terms were tested with {squares}, by randomising the residuals of reduced models "
            f"(RRPP; Collyer and others 2015) in {draws}, which assumes equal dispersions."
        )
    else:
        yield (
            f"Terms were tested with {squares}, by randomising residuals (Collyer and others 2015) "
            f"in {draws}. Each was studentised to allow for unequal dispersions (after De Santis "
            "and others 2025). Residuals were flipped in sign or, where few specimens or variables "
            "informed a test, permuted instead or as well."
        )
    statistic = "F" if classical else "that statistic"
    yield f"Effect sizes (Z) are standard deviates of {statistic} after a Box-Cox transformation."
    for term, error in given["error"]:
        yield f"The error term for {term} was {error}."
    means = "unadjusted means" if given["like_r"] else "least-squares means"
    for name, test in study.tests.items():
        null = test.settings["null"]
        under = f"under the null model ~ {null}" if null else "each pair under its own null"
        yield f"Levels of {name} were compared by the distances between their {means}, {under}."
    if study.tests:
        extreme = "maximum statistic" if classical else "minimum P"
        yield f"Pairwise P values were adjusted by the {extreme} over a factor's pairs."


def paragraph(study: Study) -> str:
    software = f"All analyses used phenokit {study['fit'].version}."
    return " ".join([*_shapes(study), *_model(study), software])


def references(study: Study) -> list[str]:
    """Of the works that the results cite, those whose first author the paragraph names."""
    text, works = paragraph(study), f"{study['aligned'].citation}\n{study['anova'].citation}"
    works += f"\n{study['signal'].citation}" if study.given["tree"] else ""
    return [work for work in dict.fromkeys(works.splitlines()) if work.partition(",")[0] in text]
