"""Simulated genomes, and traits with known genes."""

import numpy as np
import pandas as pd


def siblings(rng, n=120, markers=600, chromosomes=4, size=6):
    """Families of full siblings, with crossing over: a frame of allele counts, and its map."""
    each = markers // chromosomes
    parents = rng.random((2, 2, n // size, markers)) < rng.uniform(0.1, 0.9, markers)
    crossing = np.where(np.arange(markers) % each, 1 / each, 0.5)
    strand = (rng.random((2, n, markers)) < crossing).cumsum(axis=2) % 2
    strands = parents[:, :, np.arange(n) // size]
    counts = np.where(strand, strands[0], strands[1]).sum(axis=0).astype(float)
    names, ids = [f"m{i}" for i in range(markers)], pd.Index([f"a{i}" for i in range(n)], name="id")
    places = {"chr": np.arange(markers) // each + 1, "pos": 1000 * (np.arange(markers) % each + 1)}
    return pd.DataFrame(counts, ids, names), pd.DataFrame({"snp": names} | places)


def polygenic(rng, counts, shares):
    """One trait for each heritability."""
    counts, shares = np.asarray(counts, float), np.asarray(shares, float)
    genes = (counts - counts.mean(axis=0)) @ rng.normal(size=(counts.shape[1], len(shares)))
    noise = rng.normal(size=genes.shape)
    return genes / genes.std() * np.sqrt(shares) + noise * np.sqrt(1 - shares)


def ring(points):
    angles = 2 * np.pi * np.arange(points) / points
    return np.column_stack([2 * np.cos(angles), np.sin(angles)])


def write_plink(stem, counts, places):
    """The path of the .bed file."""
    codes = np.array([3, 2, 0, 1], np.uint8)[np.nan_to_num(counts.to_numpy().T, nan=3).astype(int)]
    codes = np.pad(codes, [(0, 0), (0, -len(counts) % 4)]).reshape(len(codes), -1, 4)
    packed = (codes << np.arange(0, 8, 2, dtype=np.uint8)).sum(axis=2, dtype=np.uint8)
    stem.with_suffix(".bed").write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
    stem.with_suffix(".fam").write_text("".join(f"f {x} 0 0 0 -9\n" for x in counts.index))
    rows = (f"{x.chr} {x.snp} 0 {x.pos} A G\n" for x in places.itertuples())
    stem.with_suffix(".bim").write_text("".join(rows))
    return stem.with_suffix(".bed")
