import gzip

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.stats import false_discovery_control

HEAD = "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\t"
SPELLINGS = [["0/0", "0|0"], ["0/1", "1|0", "0/12"], ["1/1", "2|1"], ["./.", ".", "./1"]]
IDS = [f"L{i}" for i in range(40)]


def write(path, rows, ids="abc"):
    text = HEAD + "\t".join(ids) + "\r\n" + "".join("\t".join(row) + "\r\n" for row in rows)
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


def site(calls, chromosome="1", position="5", name=".", fields="GT"):
    return [chromosome, position, name, "A", "G", ".", "PASS", ".", fields, *calls]


@pytest.mark.parametrize(("name", "depth"), [("a.vcf", ""), ("a.vcf.gz", ":7,0/1")])
def test_a_vcf_gives_the_results_of_its_counts_and_map(tmp_path, name, depth):
    rng = np.random.default_rng(0)
    codes = rng.choice(4, (40, 30), p=[0.4, 0.25, 0.3, 0.05])
    places = pd.DataFrame({"Chrom": np.repeat([1, 2, 3], 10), "Position": np.arange(30) + 1})
    places["SNP.ID"] = ["chr1:1", *(f"m{i}" for i in range(1, 30))]
    rows = [
        site(
            [rng.choice(SPELLINGS[code]) + depth for code in codes[:, i]],
            f"chr{i // 10 + 1}",
            str(i + 1),
            f"m{i}" if i else ".",
            "GT" + ":AD" * bool(depth),
        )
        for i in range(30)
    ]
    path = write(tmp_path / name, [*rows, site(["0", "0/1"] * 20, "chrX")], IDS)
    counts = pd.DataFrame(np.where(codes == 3, np.nan, codes), IDS, places["SNP.ID"])
    assert_frame_equal(pk.genomic_relationship(path), pk.genomic_relationship(counts))
    data = pd.DataFrame({"y": rng.normal(size=40) + 2 * counts["m7"].fillna(1)})
    found = pk.genome_scan("y ~ 1", data, path)
    expected = pk.genome_scan("y ~ 1", data, counts, map=places).table
    assert found.table.index.equals(expected.index)
    assert_allclose(*(x[["position", "effect", "p"]] for x in (found.table, expected)), rtol=1e-6)
    assert set(found.table["allele"]) == {"G"}
    for rate in (1e-9, 0.05, 0.8):
        passed = false_discovery_control(found.table["p"]) <= rate
        assert (passed == (found.table["p"] <= found.threshold(rate, fdr=True))).all()
    with pytest.raises(pk.InputError, match=r"'L0' has another number of alleles"):
        pk.genomic_relationship(path, chromosomes=["X"])


def test_polyploid_calls(tmp_path):
    path = write(tmp_path / "a.vcf", [site(["0/0/0/1", "1/1/1/0", "1|1|1|1"])])
    expected = pk.genomic_relationship([[1], [3], [4]], ploidy=4)
    assert_allclose(pk.genomic_relationship(path, ploidy=4), expected)
    with pytest.raises(pk.InputError, match="ploidy="):
        pk.genomic_relationship(path)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "has no markers"),
        ([site(["0/0", "1/1"])], "line 3: it does not have 12 fields"),
        ([site(["0/0", "A/T", "0/1"])], "line 3: 'A/T' is not a call"),
        ([site(["0.1", "1.9", "1"], fields="DS")], "FORMAT must start with GT"),
    ],
)
def test_faulty_files(tmp_path, rows, message):
    with pytest.raises(pk.InputError, match=message):
        pk.genomic_relationship(write(tmp_path / "a.vcf", rows))


def test_a_cut_or_absent_file_and_calls_in_a_table(tmp_path):
    path = write(tmp_path / "a.vcf.gz", [site(["0/0", "0/1", "1/1"])])
    path.write_bytes(path.read_bytes()[:-12])
    for own in (path, tmp_path / "absent.vcf"):
        with pytest.raises(pk.InputError, match="cannot read"):
            pk.genomic_relationship(own)
    with pytest.raises(pk.InputError, match="those of a VCF"):
        pk.genomic_relationship(pd.DataFrame({"a": ["0/0", "0/0"], "b": ["0/0", "1/1"]}))
