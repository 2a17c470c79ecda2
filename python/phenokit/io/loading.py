"""Saved fits: the one place that knows every kind."""

from typing import Any

from phenokit.result import Record, UnknownEntryError
from phenokit.runtime import PathLike


def _restore(record: Record) -> Any:
    # A file chooses among these alone, and only its own subject is imported.
    match kind := record.text("kind"):
        case "alignment":
            from phenokit.shape import restore_alignment

            return restore_alignment(record)
        case (
            "ordination" | "principal coordinates" | "phylogenetic ordination" | "group ordination"
        ):
            from phenokit.ordination import restore_ordination

            return restore_ordination(record)
        case "elliptic fourier":
            from phenokit.outline import restore_fourier

            return restore_fourier(record)
        case "linear model":
            from phenokit.rrpp import restore_linear_model

            return restore_linear_model(record)
        case "generalised linear model":
            from phenokit.regression import restore_generalized_model

            return restore_generalized_model(record)
        case "linear mixed model":
            from phenokit.mixed import restore_mixed_model

            return restore_mixed_model(record)
        case "generalised mixed model":
            from phenokit.mixed import restore_generalized_mixed_model

            return restore_generalized_mixed_model(record)
        case "additive model":
            from phenokit.additive import restore_additive_model

            return restore_additive_model(record)
        case "multida" | "genda":
            from phenokit.discriminant import restore_genda, restore_multida

            return restore_genda(record) if kind == "genda" else restore_multida(record)
        case "exploratory factors" | "confirmatory factors" | "bayesian factors":
            from phenokit.latent import restore_factors

            return restore_factors(record)
        case "gblup" | "bayesian gblup":
            from phenokit.genomics import restore_gblup

            return restore_gblup(record)
        case "wide gblup":
            from phenokit.genomics import restore_wide_gblup

            return restore_wide_gblup(record)
        case "network":
            from phenokit.network import restore_network

            return restore_network(record)
    raise UnknownEntryError(f"a fit of the kind {kind!r}")


def load(path: PathLike) -> Any:
    """Read a fit that its `save` wrote, in this release or an earlier one.

    Nothing in the file is run: it holds no pickle, code or class name.

    Returns
    -------
    Alignment, EllipticFourier, Ordination, regression, classifier, factor model or Network
        Whichever was saved.

    Raises
    ------
    InputError
        If the file is not a saved fit, is damaged or edited, or needs a later release. Checksums
        catch accidents, but do not prove who wrote a file. The stored estimates must also reproduce
        the stored fitted values, levels and names.

    Notes
    -----
    A loaded fit has all the members of the original, except a classifier's `set_output`. With the
    same release and processor it gives identical numbers, and elsewhere they agree to rounding. Its
    `version` is the release that fitted it.

    A model keeps the ids, the columns that it uses and any tree or kinship; all but `lm` keep their
    incomplete rows too. An alignment keeps its specimens and their table, an ordination its scores,
    and `MultiDA` the values of its leading features. Other columns are left out, so give a loaded
    `lm` the values of any other grouping, and not its name.

    A regression's predictions, errors, intervals and marginal means come from the stored estimates.
    Methods that need further fits, such as `cross_validate`, make them from the stored rows.

    A file may have 100,000 members, a manifest and a list of checksums of 100 MB each, and 40
    levels of nesting. Unpacked, it must fit in memory and in 100 times its own size.
    """
    from phenokit.result import read_fit

    return read_fit(path, _restore)
