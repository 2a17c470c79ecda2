"""`genome_scan`: from a formula, data and markers to a test of each marker."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from phenokit.data import Floats, Indices
from phenokit.errors import InputError, check_choice, listing, number_from, whole_number
from phenokit.genomics import Kinship, Markers, as_markers
from phenokit.resample import Permutations, as_permutations
from phenokit.runtime import Job
from phenokit.scan.genome import Genome, find_markers
from phenokit.scan.null import MOST_FOR_REML, fit_null
from phenokit.scan.peaks import clump
from phenokit.scan.result import GenomeScan, adjusted
from phenokit.scan.sample import Sample
from phenokit.scan.scanner import STATUSES, Scanner
from phenokit.scan.spectrum import spectra
from phenokit.scan.threshold import Rearrangements

STATISTICS = ("robust", "score", "wald")
LEAST_PERMUTATIONS = 19
INDIVIDUALS_A_DIMENSION = 3
"""Power is greatest near this ratio, whether an effect follows the traits' variation or not."""


def _given_counts(source: Markers, genome: Genome, given: Indices, ploidy: int) -> Floats:
    if not len(given):
        return np.empty((source.lines, 0))
    counts = source.read(given).astype(float)
    if ((counts < 0) | (counts > ploidy)).any():
        raise source.out_of_range(given, ploidy)
    if (constant := ~(np.fmax.reduce(counts) > np.fmin.reduce(counts))).any():
        names = genome.names[given[constant]].tolist()
        raise InputError(
            f"the given markers {listing(names)} do not vary; leave them out of given="
        )
    return counts


def _dimensions(sample: Sample, components: int | None, statistic: str) -> int:
    rank, df = sample.scores.shape[1], sample.contrasts
    if components is None:
        dimensions = min(rank, df // INDIVIDUALS_A_DIMENSION)
    else:
        dimensions = min(rank, whole_number("components", components, 1, 2 * df // 3))
    if statistic == "wald" and (dimensions < rank or rank > MOST_FOR_REML):
        raise InputError(
            f"Wald's test fits the covariances of all {rank} traits for each marker, which takes "
            f'at most {MOST_FOR_REML} and several individuals for each; use statistic="robust"'
        )
    return dimensions


def _table(scanner: Scanner, genome: Genome, tested: Indices) -> Any:
    import pandas as pd

    numbers = {name: own[tested] for name, own in scanner.numbers.items()}
    columns = genome.columns(tested) | {"frequency": numbers.pop("frequency")}
    columns["calls"], errors = numbers.pop("calls").astype(np.int64), numbers.pop("se")
    if scanner.sample.axes.shape == (1, 1):
        unit, slots = scanner.sample.axes[0, 0], scanner.slots[tested]
        columns["effect"] = np.append(scanner.effects, np.nan)[slots] * unit
        columns["se"] = errors * abs(unit)
    columns |= numbers
    if scanner.rearranged:
        columns["p_adjusted"] = adjusted(numbers["p"], scanner.rearranged.least)
    columns["status"] = pd.Categorical.from_codes(scanner.status[tested], pd.Index(STATUSES))
    return pd.DataFrame(columns, genome.names[tested])


def genome_scan(
    formula: str,
    data: Any,
    markers: Any,
    kinship: Any = None,
    *,
    map: Any = None,
    id: str | None = None,
    ids: Sequence[Any] | None = None,
    given: Any = (),
    only: Any = None,
    permutations: int | Permutations | None = None,
    components: int | None = None,
    statistic: str = "robust",
    exact: bool = False,
    min_maf: float = 0.0,
    max_missing: float = 1.0,
    ploidy: int = 2,
    chromosomes: Sequence[Any] | None = None,
) -> GenomeScan:
    """Test each marker for an additive effect on a trait, on several, or on a whole shape.

    Parameters
    ----------
    formula : str
        The traits and any covariates, as in `"shape ~ log(size) + sex"`. A row that lacks any of
        them is dropped.
    data : frame, dict or Dataset
        One row an individual. It is matched to the markers and the kinship by id.
    markers : array, frame or path
        As for `genomic_relationship`: counts or dosages with one row an individual, calls in
        letters, a VCF or a PLINK `.bed` file. A missing call counts as the marker's mean.
    kinship : frame, array, Pedigree or False, optional
        By default, each chromosome is tested with the genomic relationships from all the others.
        Without a map, or with `False`, the individuals are taken as unrelated.
    map : table, optional
        With the columns `marker`, `chromosome` and `position`, or `snp`, `chr` and `pos`. VCF and
        PLINK files have their own.
    id : str, optional
        The column of `data` that names the individuals. By default, the index or the column `id`.
    ids : sequence, optional
        Names for the rows of an array of markers.
    given : marker or sequence
        Markers that become covariates, for a conditional scan.
    only : marker or sequence, optional
        The markers to test. The kinship still comes from all.
    permutations : int or Permutations, optional
        For a genome-wide threshold, which is otherwise Bonferroni's. Relatives' independent
        contrasts change sign at random; unrelated individuals exchange their residuals.
    components : int, optional
        How many principal components to test together. By default all, up to a third of the
        residual degrees of freedom.
    statistic : {"robust", "score", "wald"}
        The first is a score test that holds for rare alleles, heavy tails, unequal variances and
        heritabilities that differ among directions. The others assume normal traits: the score
        test at the REML estimates, with one heritability beyond 30 traits; and GEMMA's Wald test,
        which fits the variances anew for each marker.
    exact : bool
        Otherwise a large scan of a few traits first approximates each P, and tests exactly the
        markers that come below 0.01. Wald's test refits only those.
    min_maf, max_missing : float
        Markers are not used if their minor allele is rarer, or their share of missing calls
        greater.
    ploidy : int
    chromosomes : sequence, optional
        Those of a file that are used. By default all but the sex chromosomes and MT.

    Returns
    -------
    GenomeScan

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> markers = rng.binomial(2, 0.3, (200, 500))
    >>> traits = rng.normal(size=(200, 20)) + 0.3 * markers[:, [7]]
    >>> genome_scan("traits ~ 1", {"traits": traits}, markers).peaks().index.tolist()
    [7]
    """
    check_choice("statistic", statistic, STATISTICS)
    check_choice("exact", exact, (True, False))
    draws = as_permutations(0 if permutations is None else permutations)
    if 0 < draws.n < LEAST_PERMUTATIONS:
        raise InputError(f"a threshold of 5% takes {LEAST_PERMUTATIONS} permutations or more")
    if draws.n and statistic == "wald":
        raise InputError('permutations would refit every marker; use statistic="robust" or "score"')
    options = (
        whole_number("ploidy", ploidy, 1, 64),
        number_from("min_maf", min_maf, 0, 0.5),
        number_from("max_missing", max_missing, 0, 1),
    )
    source = as_markers(markers, ids, options[0], chromosomes)
    genome = Genome.of(source, map)
    held = find_markers(genome.names, () if given is None else given)
    tested = np.arange(len(genome.names))
    if only is not None and not (tested := np.unique(find_markers(genome.names, only))).size:
        raise InputError("only= names no marker; leave it out to test all")
    known = None if kinship is None or kinship is False else Kinship.of(kinship, sparse=True)
    counts = _given_counts(source, genome, held, options[0])
    sample = Sample.read(formula, data, source, known, id, counts)
    dimensions = _dimensions(sample, components, statistic)
    leave_out = kinship is None and genome.chromosomes is not None

    rearranged = Rearrangements(sample, draws) if draws.n else None
    scanner = Scanner(sample, len(tested), options, statistic, rearranged)
    leads = np.full(len(genome.names), -1)
    with closing(Job()) as job:
        for own, spectrum in spectra(sample, genome, tested, leave_out, options):
            null = fit_null(sample, spectrum, dimensions, statistic == "robust")
            scanner.scan(null, own, exact, lambda done: job.update(done, len(tested)))
            for linked in genome.on_each_chromosome(own):
                clump(sample.markers, linked, scanner.numbers["p"], null.groups, leads)
    variances = np.sum(sample.scores**2, axis=0)
    relatives = "other chromosomes" if leave_out else "none" if known is None else "given"
    settings = {"formula": formula, "statistic": statistic, "kinship": relatives, "exact": exact}
    settings |= {"given": tuple(genome.names[held].tolist()), "components": components}
    settings |= dict(zip(("ploidy", "min_maf", "max_missing"), options, strict=True))
    return GenomeScan(
        formula=formula,
        traits=sample.variables.names,
        n=len(sample.rows),
        dropped=sample.dropped,
        dimensions=dimensions,
        _share=float(variances[:dimensions].sum() / variances.sum()),
        _table=_table(scanner, genome, tested),
        _leads=np.where(leads[tested] < 0, -1, np.searchsorted(tested, leads[tested])),
        _least=rearranged.least if rearranged else None,
        _slots=scanner.slots[tested],
        _effects=scanner.effects,
        _axes=sample.axes,
        _mean=sample.mean,
        _links=sample.links,
        settings=settings | draws.settings,
    )
