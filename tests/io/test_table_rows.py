"""Which rows of a file are records: no summary is one, and no record is lost."""

import numpy as np
import pandas as pd
import phenokit as pk
import pytest
from pandas.testing import assert_frame_equal

BODY = "id,mass,length\na,1000.5,10\nb,2000.5,30\nc,3000.5,20\nd,4000.5,40\n"
SITES = "id,site,mass\na,north,1\nb,south,2\nc,south,6\n"


def without_summaries(path, **options):
    with pytest.warns(pk.DataWarning, match="totals or other statistics"):
        return pk.read_table(path, **options)


@pytest.mark.parametrize(
    ("body", "foot"),
    [
        (BODY, "Mean,2500.5,25\nSD,1290.99,12.91\n"),
        (BODY, ",10002,100\n"),
        (BODY, "\n,10002,100\n,2500.5,25\n,1291,12.9\n"),
        (BODY, "Total,10002,100\nMean,2500.5,25\n"),
        (BODY, 'TOTAL:,"10,002.0",100\n'),
        (BODY, 'Grand total (n = 4),"10,002",\n'),
        (BODY, "Total,10 002,100\n"),
        (BODY, "Total,10002\n"),
        (BODY, "n,4,4\nMin,1000.5,10\nMax,4000.5,40\nMedian,2500.5,25\nS.E.,645.5,6.5\n"),
        (BODY, "Mean ± SD,2500.5 ± 1291.0,25 ± 12.9\n"),
        (BODY, "Std. Dev.,1290.99,12.91\nCV%,51.6,51.6\n"),
        (BODY, "Count,4,4\n"),
        (BODY, "n = 4,,\n"),
        (BODY, "Yhteensä,10002,100\n"),
        (BODY, "\nSummary,,\nAverage,2500.5,25\n"),
        (BODY.replace(",", ";").replace(".", ","), "Summe;10.002;100\nMittelwert;2.500,5;25\n"),
        (SITES, ",Total,9\n,Average,3\n"),
        (SITES, "Mean,,3\n"),
        (SITES, "Mean,,3\nSD,,2.646\n"),
        (SITES, "Mean,north,1\nMean,south,4\n"),
        (SITES, ",,9\n"),
        (SITES, "Sum,,9\n"),
        ("id,x\na,1\nb,2\nc,4\n", "Min,1\nMax,4\n"),
        ("id,mass\n1,2.5\n2,3.5\n3,5\n", "Mean,3.67\n"),
        ("id,mass\n1,2.5\n2,3.5\n3,5\n", ",11\n"),
        ("x,y\n1.25,20.5\n2.5,31.25\n3.75,44.5\n7.5,11.5\n", "15,107.75\n"),
    ],
)
def test_summaries_at_the_foot_are_left_out(save, body, foot):
    assert_frame_equal(without_summaries(save(body + foot)), pk.read_table(save(body)))


@pytest.mark.parametrize(
    "label", ["Subtotal,", ",{site} total", "{site} Total,", ",", "Total,{site}"]
)
@pytest.mark.parametrize("blank", ["", "\n"])
def test_subtotals_between_blocks_are_left_out(save, label, blank):
    rng, text, masses = np.random.default_rng(0), "id,site,mass,n\n", []
    for site in ("north", "south", "east"):
        mass, n = rng.uniform(300, 900, 5).round(1), rng.integers(1, 9, 5)
        text += "".join(f"{site[0]}{i},{site},{mass[i]},{n[i]}\n" for i in range(5))
        text += f'{label.format(site=site)},"{mass.sum():,.1f}",{n.sum()}\n{blank}'
        masses += mass.tolist()
    table = without_summaries(save(f'{text}Grand Total,,"{sum(masses):,.1f}",\n'))
    assert table["mass"].tolist() == masses


def test_a_total_above_the_records_is_left_out(save):
    assert_frame_equal(
        without_summaries(save(BODY.replace("\na", "\nTotal,10002,100\na"))),
        pk.read_table(save(BODY)),
    )


def test_a_mean_is_found_among_many_rows(save):
    values = np.random.default_rng(0).normal(50, 10, 5000).round(2)
    rows = [f"s{i},{x}" for i, x in enumerate(values)]
    rows.insert(3000, f"North mean,{values[:3000].mean():.3f}")
    table = without_summaries(save("\n".join(["id,mass", *rows])))
    assert table["mass"].tolist() == values.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "name,mass\nAda,3.5\nRex,4.5\nMax,4.5\n",
        "state,n\nND,1\nMN,3\nSD,7\nSE,2\n",
        "id,site,rep\na,S,0\nb,E,1\nc,N,2\nd,S,3\ne,N,1\nf,N,2\n",
        "id,size,mass\ns1,small,1\ns2,large,3\ns3,average,2\n",
        "site,depth\nMill Pond,2\nLong Lake,3\nMean Creek,9\n",
        "id,n\ns1,1\ns2,2\ns3,4\ns4,7\n",
        "id,mass\na,1\nb,2\nc,3\n",
        "site,mass\nnorth,1\n,2\n,3\nsouth,5\n,4\neast,2\nwest,9\n",
        "statistic,mass\nmean,2.5\nsd,0.3\nmin,2\nmax,3.1\n",
        "term,df,ss\nsex,1,2.5\nResiduals,8,3.5\nTotal,9,6\n",
    ],
)
def test_records_that_resemble_summaries_are_kept(save, text):
    assert len(pk.read_table(save(text))) == text.count("\n") - 1


def test_random_records_are_never_taken_for_summaries(save):
    rng = np.random.default_rng(0)
    for _ in range(150):
        n, p = rng.integers(3, 12), rng.integers(1, 4)
        table = pd.DataFrame(rng.poisson(3, (n, p)) / rng.choice([1, 10])).add_prefix("x")
        table.insert(0, "site", rng.choice(["N", "S", "SE", "all"], n))
        assert len(pk.read_table(save(table.to_csv(index=False)))) == n


@pytest.mark.parametrize(
    ("foot", "line"), [("Total,9000,70\n", 6), ("Mean,2500.5,25\nSkew,0,\n", 7)]
)
def test_a_summary_that_does_not_add_up_is_refused(save, foot, line):
    path = save(BODY + foot)
    with pytest.raises(pk.InputError, match=f"line {line}.*summaries='drop'"):
        pk.read_table(path)
    assert len(pk.read_table(path, summaries="drop")) == 4
    assert len(pk.read_table(path, summaries="keep")) == 4 + foot.count("\n")


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("id,mass,note\n#1,2.5,ok\n#2,,\n#3,4.5,ok\n", ["#1", "#2", "#3"]),
        ("id,mass,note\n#A,2.5,ok\n#B,,\n#C,4.5,ok\n", ["#A", "#B", "#C"]),
        ("id,mass\na,1\nb,\nNote: b was lost,\n", ["a", "b"]),
        ("id\n#1\n#2\n", ["#1", "#2"]),
        ("id,mass\na,1\n# weighed again, after drying\nb,2\n#checked\n", ["a", "b"]),
        ("id,mass\ns1,1\ns2,2\n\ns3,\n", ["s1", "s2", "s3"]),
    ],
)
def test_no_record_is_taken_for_a_comment(save, text, ids):
    assert pk.read_table(save(text))["id"].tolist() == ids


@pytest.mark.parametrize("row", ["#2,3.5", "#B,lost"])
def test_a_short_record_with_a_hash_is_refused(save, row):
    with pytest.raises(pk.InputError, match="line 3: expected 3 cells"):
        pk.read_table(save(f"id,mass,note\na,2.5,ok\n{row}\nc,4.5,ok\nd,5.5,ok\n"))


@pytest.mark.parametrize(
    "text",
    [
        'id\tsite\tmass\na\tNorth\t1.5\nb\t"\t2.5\nc\t"\t3.5\nd\tSouth\t4.5\n',
        'id,mass,site\na,1.5,North\nb,2.5,"\nc,3.5,"\nd,4.5,South\n',
        'id,site,mass\na,North,1.5\nb,"Big,2.5\nc,Rock",3.5\nd,South,4.5\n',
        'id,site,mass\na,North,1.5\nb,"Big,2.5\nc,"Rock",3.5\nd,South,4.5\n',
    ],
)
@pytest.mark.filterwarnings("ignore:.*ditto")
def test_stray_quotation_marks_swallow_no_rows(save, text):
    with pytest.raises(pk.InputError, match=r"line 3.*quotes=False"):
        pk.read_table(save(text))
    assert pk.read_table(save(text), quotes=False)["mass"].tolist() == [1.5, 2.5, 3.5, 4.5]
    assert len(pk.read_table(save(text), quotes=True)) == 3


def test_inch_marks_and_notes_of_several_lines_are_text(save):
    text = 'id,n,note\na,1,5" long\nb,2,"worn,\nbut whole, dry, clean"\nc,3,7" long\n'
    notes = ['5" long', "worn,\nbut whole, dry, clean", '7" long']
    assert pk.read_table(save(text))["note"].tolist() == notes


def test_ditto_marks_repeat_the_value_above(save):
    with pytest.warns(pk.DataWarning, match="line 3, column '(site|year)': ditto"):
        table = pk.read_table(save('site,year\nNorth,2020\n"""",〃\nSouth,2021\n'))
    assert table.to_dict("list") == {"site": ["North"] * 2 + ["South"], "year": [2020, 2020, 2021]}


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("#SampleID\tsite\tsex\nS1\tn\tF\nS2\ts\tM\nS3\tn\tM\n", ["#SampleID", "site", "sex"]),
        ("#,species,sex\nv1,arvalis,F\nv2,agrestis,M\nv3,arvalis,M\n", ["#", "species", "sex"]),
        ("#vole,coat\nAda,red\nBea,grey\nCleo,black\n", ["#vole", "coat"]),
        ("# by QIIME\n#OTU ID\ts1\ts2\na\t1\t2\nb\t3\t4\nc\t0\t1\n", ["#OTU ID", "s1", "s2"]),
        ("id,mass,,\nS1,1.5,x,y\nS2,2.5,x,y\nS3,3.5,x,y\n", ["id", "mass", "column3", "column4"]),
        ("id,coat,,\nAda,red,a,b\nBea,tan,c,d\nEm,dun,e,f\n", ["id", "coat", "column3", "column4"]),
        ("# x y\n1.5 2\n2.5 3\n3.5 1\n", ["x", "y"]),
        ("taxon,2001,2002\noak,5,6\nash,2,9\nelm,1,0\n", ["taxon", "2001", "2002"]),
        (
            "leaf,400,410,420\nL1,.1,.2,.3\nL2,.2,.3,.1\nL3,.3,.1,.2\n",
            ["leaf", "400", "410", "420"],
        ),
        ("lake,1990,1995,2003\nA,1,2,4\nB,3,4,5\nC,1,1,2\n", ["lake", "1990", "1995", "2003"]),
        ("0,1,2\n0.5,1.5,2.5\n0.1,3.5,1.5\n0.7,0.2,0.3\n", ["0", "1", "2"]),
        ("id,m1,m2\ns1,AA,AG\ns2,AG,GG\ns3,AA,AG\n", ["id", "m1", "m2"]),
    ],
)
def test_the_header_is_found(save, text, names):
    table = pk.read_table(save(text))
    assert (list(table.columns), len(table)) == (names, 3)


@pytest.mark.parametrize(
    "text",
    [
        "k1;m1;f1;1998;1.5\nk2;m2;f2;2001;2.5\nk3;m1;f3;2001;3.5\nk4;m2;f1;2003;4.5\n",
        "k1;;;;1.5\nk2;m2;f2;2001;2.5\nk3;m1;f3;2001;3.5\nk4;m2;f1;2003;4.5\n",
        "k1,m1,f1\nk2,m2,f2\nk3,m1,f3\nk4,m2,f1\n",
        "Ada,north,F\nBea,south,F\nCleo,north,M\nDot,east,M\n",
        "Ada,3.5,1.25\nBea,4.5,1.5\nCleo,2.5,1.75\nDot,3.1,1.1\n",
        "1 0 0\n2 0 0\n3 1 2\n4 1 2\n",
        "1.5\n2.5\n0.5\n3\n",
        "#1,2.5\n#2,3.5\n#3,1.5\n#4,2\n",
    ],
)
def test_a_table_without_a_header_keeps_its_first_record(save, text):
    table = pk.read_table(save(text))
    assert (len(table), table.columns[0]) == (4, "column1")
    assert_frame_equal(pk.read_table(save(text), header=0), table)


def test_a_first_row_that_may_be_either_is_refused(save):
    path = save("1,2,3\n2,3,4\n4,5,6\n")
    with pytest.raises(pk.InputError, match=r"line 1.*header=1 or header=0"):
        pk.read_table(path)
    assert pk.read_table(path, header=True).to_dict("list") == {
        "1": [2, 4],
        "2": [3, 5],
        "3": [4, 6],
    }
    assert pk.read_table(path, header=["a", "b", "c"])["a"].tolist() == [1, 2, 4]
    with pytest.raises(pk.InputError, match="gives 2 names, but the table has 3"):
        pk.read_table(path, header=["a", "b"])


@pytest.mark.parametrize(
    ("heading", "names"),
    [
        (",Skull,,Wing,\nid,len,wid,len,wid", "id Skull_len Skull_wid Wing_len Wing_wid"),
        ("id,Skull,,Wing,\n,len,wid,len,wid", "id Skull_len Skull_wid Wing_len Wing_wid"),
        ("id,L,L,R,R\nid,len,wid,len,wid", "id L_len L_wid R_len R_wid"),
        (",Skull,,Wing,\nid,a,b,c,d", "id a b c d"),
        ("About,Skull,Skull,Wing,Wing\nid,a,b,c,d", "id a b c d"),
        ("ID,Xtip,Ytip,Xbase,Ybase\nID,X1,Y1,X2,Y2", "ID Xtip Ytip Xbase Ybase"),
        ("id,a,b,c,d\n-,mm,mm,g,%", "id a b c d"),
    ],
)
@pytest.mark.parametrize("header", [None, 2])
def test_two_rows_of_names_make_one_header(save, heading, names, header):
    table = pk.read_table(save(f"{heading}\ns1,1,2,4,5\ns2,1.5,2,4.5,5\n"), header=header)
    assert (list(table.columns), table.iloc[:, 1].tolist()) == (names.split(), [1, 1.5])


def test_lines_above_the_table_can_be_skipped(save):
    path = save('site,"Mývatn\nobserver,Ada\nid,mass\na,1\nb,x,2\n')
    with pytest.raises(pk.InputError, match="line 5: expected 2 cells"):
        pk.read_table(path, skip=2)
    assert pk.read_table(save("site,M\nby,Ada\nid,mass\na,1\n"), skip=2).shape == (1, 2)


ROWS = {"id": ["a", "b"], "x": [1.5, 2.25]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"x" "y"\n"a" 1.5 2\n"b" NA NA\n', {"id": ["a", "b"], "x": [1.5, None], "y": [2, None]}),
        (
            '"s" "t"\n"a" "p q" "F"\n"b" "r" "M"\n',
            {"id": ["a", "b"], "s": ["p q", "r"], "t": [*"FM"]},
        ),
        ("s t\na p F\nb r M\n", {"id": ["a", "b"], "s": ["p", "r"], "t": ["F", "M"]}),
        ('"x"\n"a" 1.5\n"b" 2.25\n', ROWS),
        ("x\na 1.5\nb 2.25\n", ROWS),
        ('"x"\n"a" 1,5\n"b" 2,25\n', ROWS),
        ('"x"\n"a"\t1.5\n"b"\t2.25\n', ROWS),
        ('"x"\n"a",1.5\n"b",2.25\n', ROWS),
        ('"" "x"\n"a" 1.5\n"b" 2.25\n', ROWS),
        ('"";"x"\n"a";1,5\n"b";2,25\n', ROWS),
        ('"s"\n"a" "p q"\n"b" "r"\n', {"id": ["a", "b"], "s": ["p q", "r"]}),
        ('"x"\n1,5\n2,25\n', {"x": [1.5, 2.25]}),
        ("x\n3,5\n2\nNA\n1e-05\n", {"x": [3.5, 2, None, 1e-5]}),
        ('"x" "n"\n"a" 1.5 "5\\" long"\n"b" 2.25 "7\\""\n', ROWS | {"n": ['5" long', '7"']}),
        ('"id","x","n"\n"a",1.5,"C:\\"\n"b",2.25,"D:\\"\n', ROWS | {"n": ["C:\\", "D:\\"]}),
        ('"a" 1,5\n"b" 2,25\n', {"column1": ["a", "b"], "column2": [1.5, 2.25]}),
        ("species\nMus musculus\nRattus rattus\n", {"species": ["Mus musculus", "Rattus rattus"]}),
        ("id,n\na,p;q\nb,r;s\n", {"id": ["a", "b"], "n": ["p;q", "r;s"]}),
        ("site\nplot 1\nplot 2\n", {"site": ["plot 1", "plot 2"]}),
    ],
)
def test_what_r_writes_is_read(save, text, expected):
    assert_frame_equal(pk.read_table(save(text)), pd.DataFrame(expected))


def test_one_word_above_pairs_of_words_is_refused(save):
    path = save("coat\nAda\tred\nBea\tgrey\n")
    with pytest.raises(pk.InputError, match="skip=1 or header=1"):
        pk.read_table(path)
    assert [len(pk.read_table(path, **{option: 1})) for option in ("skip", "header")] == [1, 2]


def test_a_decimal_comma_is_not_taken_for_a_separator(save):
    path = save("mass\n1,5\n2,5\n3,25\n")
    with pytest.raises(pk.InputError, match="decimal=',' or separator=','"):
        pk.read_table(path)
    assert pk.read_table(path, decimal=",").to_dict("list") == {"mass": [1.5, 2.5, 3.25]}
    assert pk.read_table(path, separator=",").to_dict("list") == {
        "id": [1, 2, 3],
        "mass": [5, 5, 25],
    }
    with pytest.raises(pk.InputError, match="header has 2 cells, but the rows have 3"):
        pk.read_table(save("id,mass\na,1,5\nb,2,5\n"))


def test_columns_named_after_their_states_keep_their_header(tmp_path):
    rows = [f"{'abcdefghijkl'[i]},{'xy'[i % 2]},{'uv'[i // 6]},fruit,grass,fish" for i in range(12)]
    (tmp_path / "diets.csv").write_text("\n".join(["tip,clade,age,fruit,grass,fish", *rows]))
    assert pk.read_table(tmp_path / "diets.csv", id="tip").shape == (12, 5)


@pytest.mark.parametrize("name", ["SD(LD)05-16118", "SD(M)92-1357", "Max(2)b7", "Total(A)12"])
def test_an_id_that_goes_on_after_brackets_is_no_summary(tmp_path, name):
    path = tmp_path / "lines.csv"
    path.write_text(f"line,flower\nA06-1,P\nA06-2,W\nA06-3,P\nA06-4,W\n{name},P\nU1-4,W\n")
    assert pk.read_table(path)["line"].tolist()[4] == name
