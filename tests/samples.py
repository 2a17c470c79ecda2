"""Small valid files of every format, and valid formulas."""

import json


def markups(*items):
    return json.dumps({"markups": list(items)})


def fiducials(labels, points, **more):
    controls = [{"label": a, "position": b} for a, b in zip(labels, points, strict=True)]
    return {"type": "Fiducial", "coordinateSystem": "RAS", "controlPoints": controls} | more


def block(name, rows, named=True):
    head = f"<{name} type=matrix rownames={str(named).upper()} nrow={len(rows)} ncol=2 >"
    return "\n".join([head, *rows, f"</{name}>\n"])


def shapes(*blocks):
    return f"<shapes type=list>\n{''.join(blocks)}</shapes>\n"


SETS = {
    "nts L": '"note\n1 2L 6 0 dim=2\na b\n1 2 3-4\n5 6 7 8 9 10 11 12.5',
    "nts B": "1 2B 6L 0 DIM=2\nx y x y x y\na\n1 2 3 -4 5 6\nb 7 8 9 10 11 12,5",
    "nts E": "1 2E 6 0 DIM=2\n1 2 3 -4 5 6 a\n7 8 9 10 11 12.5 b",
    "morphologika": "[Dimensions]\n2\n[landmarks]\n3\n[individuals]\n2\n[rawpoints]\n'a\n"
    "1 2\n3 -4\n5 6\n'b\n7 8\n9 10\n11 12.5\n[names]\na\nb\n",
    "interleaved": "id,x1,y1,x2,y2,x3,y3\na,1,2,3,-4,5,6\nb,7,8,9,10,11,12.5\n",
    "all x first": ";LM1x;LM2x;LM10x;LM1y;LM2y;LM10y\na;1;3;5;2;-4;6\nb;7;9;11;8;10;12,5\n",
    "sorted as text": "name,X1,X10,X2,Y1,Y10,Y2\na,1,5,3,2,6,-4\nb,7,11,9,8,12.5,10\n",
    "named": "sex,specimen,eye.x,eye.y,jaw.x,jaw.y,fin.x,fin.y\n"
    "F,a,1,2,3,-4,5,6\nM,b,7,8,9,10,11,12.5\n",
    "R": '"1.X" "1.Y" "2.X" "2.Y" "3.X" "3.Y"\n"a" 1 2 3 -4 5 6\n"b" 7 8 9 10 11 12.5\n',
    "transposed": ",a,b\nx1,1,7\ny1,2,8\nx2,3,9\ny2,-4,10\nx3,5,11\ny3,6,12.5\n",
    "long": "Y,X,landmark,id\n6,5,10,a\n2,1,1,a\n-4,3,2,a\n8,7,1,b\n10,9,2,b\n12.5,11,10,b\n",
}
SINGLES = {
    "dta": "'x\n1 1L 9 1 9999 Dim=3\n\nleft skull\n\n1 2 3\n9999 9999 9999\n4 5 6",
    "nts": "1 3 3 1 -99 DIM=3\n1 2 3\n0 -99 0\n4 5 6",
    "fcsv": "# Markups fiducial file version = 5.2\n# CoordinateSystem = LPS\n"
    '# columns = id,x,y,z,label,desc\n0,-1,-2,3,"a, b",\r,2,0\n1,7,7,7,c,,3,0\n2,-4,-5,6,d,,2,0',
    "old fcsv": "# Fiducial List file\n# columns = label,x,y,z\na,1,2,3\nb,NA,NA,NA\nc,4,5,6",
    "json": markups(fiducials("abc", [[1, 2, 3], "", [4, 5, 6]])),
    "slicer table": "label,l,p,s,defined\na,-1,-2,3,1\nb,0,0,0,0\nc,-4,-5,6,1",
    "pts": "Version 1.0\n3\nS000 1 2 3\nC000-000 9999 9999 9999\nC000-001 4 5 6",
    "ckpt": "Version 6\nStratovan Checkpoint\n[Landmarks]\nNumberOfPoints: 3\nUnits: mm\n"
    '0: 0 N 0x48 1 2 3 0 0 1 "a" 0\n1: 0 M 0x48 7 7 7 0 0 1 "b" 0\n2: 0 N 0x8 4 5 6 0 0 1 "c" 0',
    "pp": '<PickedPoints><point z="3" y="2" x="1"/><point active="0" x="0" y="0" z="0"/>\n'
    '<point x="4" active="1" y="5" z="6"/></PickedPoints>',
    "amira": "# AmiraMesh 3D ASCII 2.0\ndefine Markers 3\nMarkers { float[3] Coordinates } @1\n"
    "Markers { int Types } @2\n@1\n1 2 3\nnan nan nan\n4 5 6\n@2\n0\n0\n0",
    "bare": "1\t2\t3\nNA\tNA\tNA\n4\t5\t6\n",
    "xyz": "x,y,z\n1,2,3\n,,NA\n4,5,6\n",
}
OTHER_LANDMARKS = [
    "LM=3\n1 2\n3 -4\n5 6\nIMAGE=C:\\a.jpg\nID=0\nSCALE=0.5\nLM=3\n7 8\n-1 -1\n9 1\nID=1\nSCALE=2",
    "LM3=1 a\n1 2 3\nCURVES=2\nPOINTS=2\n1 2 3\n4 5 6\nPOINTS=1\n7 8 9\nCOMMENT=x\nVARIABLES=b=1\n",
    "lm=2\n1,5 2\n3 4\nOUTLINES=1\nPOINTS=3\n1 2\n3 4\n5 6\nID=a\nCSize=4\nlm=0\nID=b\n",
    '" CentroidSize=3\n" CentroidSize=4\n1 2L 4 1 9999 DIM=2\na\nb\n1 2 3 4\n5 6 9999 9999\n',
    SETS["morphologika"] + "[labels]\nsex mass\n[labelvalues]\nF 1.5\nM 2\n[groups]\nA 1 B 1\n"
    "[wireframe]\n1 3\n[polygons]\n3 2 1\n[images]\na.jpg\nb.jpg\n",
    "Id\tLog Centroid Size\tProcCoord1\tProcCoord2\tProcCoord3\tProcCoord4\na\t2\t.5\t.5\t-.5\t0",
    ",X.a,Y.a,X.b,Y.b,X.c,Y.c\n1,0,0,0,1,1,0\n2,9,0,9,1,8,0\n3,0,9,1,9,0,8\n4,5,5,5,6,6,5\n",
    shapes(
        "<scaling type=numeric length=1 >0.5</scaling>\n",
        block("landmarks.pixel", ["a\t1\t2", "b\t3\t4"]),
        block("landmarks.scaled", ["a\t.5\t1", "b\t1.5\t2"]),
        f"<curves.scaled type=list >\n{block('rim', ['1 2', '3 4'], False)}</curves.scaled>\n",
    ),
    markups(
        fiducials("ab", [[1, 2, 3], [4, 5, 6]], specimen="s", specimenNumber=1, centroidSize=3),
        fiducials("cd", [[1, 2, 3], [0, 5, 6]], specimenNumber=1, type="Curve", name="rim"),
        fiducials("e", [[1, 2, 3]], specimenNumber=1, type="Line", coordinateUnits=["mm"]),
    ),
]
TABLES = [
    'id,species,mass,adult,seen\n007,"a, b",1.5,TRUE,2020-01-02\n8,"c ""d""",NA,FALSE,\n',
    "Skulls of 2020\n\nid;Länge;n\na;1,5;1.000\n;;\nb;−2,25;3\n",
    "sep=;\nid;a;a\n1;=2;'3\n2;4 %;1e5\n",
    '"x" "y"\n"a" 1 2\n"b" 3 NaN\n',
    "\tx\ty\n# note\n1\t9007199254740993\t-\n2\t3\tn/a\n",
]
INDICES = ["before,slide,after\n1,2,3\n2,3,4\n", '"tpsUtil\n1 2 3 0\n1 2 3\n2 3 4\n', "1 2\n3 4\n"]
TREES = [
    "((a:1,'b c''d':2.5e-1)90:0.5,(e_f:1,g:1,h:0)[&x={1,2}]:1)root:0;",
    "[&R] (a,(b,c));\n[&U] ((a:1,b:1):1,c:2);",
    "#NEXUS\nbegin taxa; dimensions ntax=3; taxlabels a b 'c d'; end;\nbegin trees;\n"
    "translate 1 a, 2 b, 3 'c d';\ntree one = [&R] ((1:1,2:1):1,3:2);\n"
    "tree * 'two' [p=1] = (1:2,(2:1,3:1):1);\nend;\n",
]
FORMULAS = [
    "y ~ log(w, base=2) * a + I(x^2 > 1) - a:b",
    "cbind(x, z) + w ~ 0 + (a + b + n)^2 + poly(n, 2, raw=FALSE)",
    'x ~ C(a, reference="g01") / scale(z, center=TRUE) + b %in% a',
    "x ~ . - y + C(n, helmert) + np.sqrt(`w`) + Q('z') + I(-(z + 1) / 2 ** w)",
    "x ~ z + (1 + z || a) + (1 | a:b)",
    "n ~ x + offset(log(w)) + (0 + x | a/b)",
]
FORMULAS += ['x ~ s(z, k=4, bs="cr") + b', "x ~ te(z, w, k=[3, 3]) + s(a, bs='re')"]
FACTOR_MODELS = [
    "f =~ t0 + t1 + t2\ng =~ t3 + t4\n  + `t5` # the rest\nf ~~ g",
    "f =~ NA*t0 + a*t1 + a*t2 + start(0.5)*t3; f ~~ 1*f\nt0 + t1 ~~ (-0.1)*t4\nf =~ 1e-1*t4",
]
