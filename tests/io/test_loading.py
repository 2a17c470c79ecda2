"""A file that is not a sound saved fit is refused by name."""

import hashlib
import io
import json
import pickle
import zipfile
from contextlib import suppress

import numpy as np
import phenokit as pk
import pytest
from phenokit.result import container
from public_methods import Study
from saved_fits import FITS, FOLDER, answers, new_specimens

pytestmark = pytest.mark.filterwarnings("ignore")


def members_of(name):
    with zipfile.ZipFile(FOLDER / f"{name}.zip") as archive:
        return {x: archive.read(x) for x in archive.namelist()}


def npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


def write(path, members, manifest=None, *, sign=True, packing=zipfile.ZIP_STORED):
    """A ZIP of these members and, with `sign`, checksums that agree with them."""
    members = members | ({"manifest.json": json.dumps(manifest).encode()} if manifest else {})
    if sign:
        lines = (f"{hashlib.sha256(x).hexdigest()}  {name}\n" for name, x in members.items())
        members["SHA256SUMS"] = "".join(lines)
    with zipfile.ZipFile(path, "w", packing) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def refused(path, cause):
    with pytest.raises(pk.InputError, match=cause) as caught:
        pk.load(path)
    assert str(path) in str(caught.value)


def test_foreign_files(tmp_path):
    path = tmp_path / "fit.zip"
    refused(path, "no such file")
    refused(tmp_path, "but a folder; .* zip its contents")
    inside = {f"fit/{name}": content for name, content in members_of("pca").items()}
    refused(write(path, inside, sign=False), "ZIP file of a folder; .* zip its contents")
    for content, cause in [(b"", "empty"), (b"id,y\n", "no ZIP"), (pickle.dumps(1), "a pickle")]:
        path.write_bytes(content)
        refused(path, f"not a saved fit, but {cause}")
    refused(write(path, {"a.txt": b"a"}), "ZIP file without manifest.json")
    refused(write(path, {}, [1]), "another format")
    with pk.options(checkpoint=tmp_path / "run.zip"):
        Study().fit.anova(permutations=9)
    refused(tmp_path / "run.zip", "a checkpoint")


def test_cut_or_corrupt_files(tmp_path):
    whole, path = (FOLDER / "pca.zip").read_bytes(), tmp_path / "fit.zip"
    for length in range(2, len(whole), 97):
        path.write_bytes(whole[:length])
        refused(path, "damaged")
    expected = pk.load(FOLDER / "pca.zip").to_dict()
    for place in range(0, len(whole), 13):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 9]) + whole[place + 1 :])
        with suppress(pk.InputError):  # A ZIP's dates and permissions carry no meaning.
            assert pk.load(path).to_dict() == expected


def test_edited_files(tmp_path):
    members, path = members_of("lm"), tmp_path / "fit.zip"
    assert pk.load(write(path, members, sign=False)).rank == 7
    manifest = json.loads(members["manifest.json"])
    name = manifest["fit"]["coefficients"]["$array"]
    edited = members | {name: npy(np.load(io.BytesIO(members[name])) * 1.001)}
    refused(write(path, edited, sign=False), f"{name} was changed")
    refused(write(path, edited), "coefficients must be those that the formula and the data give")
    refused(write(path, {x: y for x, y in members.items() if x != name}), f"damaged.*{name}")
    manifest["fit"]["formula"] = "y ~ __import__('os')"
    refused(write(path, members, manifest, sign=False), "manifest.json was changed")
    refused(write(path, members, manifest), "damaged")


def test_arrays_are_checked_before_they_are_read(tmp_path):
    members, path, name = members_of("pca"), tmp_path / "fit.zip", "arrays/0.npy"
    refused(write(path, members | {name: npy(np.array([print]))}), "type object, not numbers")
    header = {"descr": "<f8", "fortran_order": False, "shape": (2**40, 2**10)}
    np.lib.format.write_array_header_1_0(vast := io.BytesIO(), header)
    refused(write(path, members | {name: vast.getvalue()}), "does not hold the .* it declares")


def test_limits(tmp_path, monkeypatch):
    members, path = members_of("pca"), tmp_path / "fit.zip"
    refused(write(path, members | {"manifest.json": b"[" * 10**6}), "nested more than 40 deep")
    manifest = json.loads(members["manifest.json"])
    manifest["fit"]["settings"]["deep"] = json.loads("[" * 39 + "]" * 39)
    refused(write(path, members, manifest), "nested more than 40 deep")
    assert pk.load(write(path, members, packing=zipfile.ZIP_DEFLATED)).ids
    padded = members | {"manifest.json": members["manifest.json"] + b" " * 10**6}
    refused(write(path, padded, packing=zipfile.ZIP_DEFLATED), "more than 100 times its size")
    monkeypatch.setattr(container, "MAX_MANIFEST_BYTES", 10**6)
    refused(write(path, padded), "manifest.json has more than 1,000,000 bytes")
    fit = pk.load(FOLDER / "pca.zip")
    monkeypatch.setattr(container, "MAX_MEMBERS", 3)
    refused(FOLDER / "pca.zip", "more than 3 members")
    with pytest.raises(pk.InputError, match=r"cannot be saved.* more than 3 members"):
        fit.save(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x.update(version=2), "version 2 of the format"),
        (lambda x: x["fit"].update(kind="os.system"), "the kind 'os.system'"),
        (
            lambda x: x["fit"]["covariance"].update(kind="spatial"),
            "'spatial' as fit/covariance/kind",
        ),
        (lambda x: x["fit"]["covariance"].update(nugget=0.1), "the entry fit/covariance/nugget"),
        (lambda x: x["fit"].update(dropped={"$set": []}), r"the form '\$set'"),
    ],
)
def test_what_a_later_release_adds_is_never_ignored(change, cause, tmp_path):
    members = members_of("lm-tree")
    change(manifest := json.loads(members["manifest.json"]) | {"phenokit": "9.1.0"})
    refused(write(tmp_path / "fit.zip", members, manifest), f"{cause}.*phenokit 9.1.0; upgrade")


def slots(node):
    """Each place in a manifest, as its container and its key; of a list, only the first item."""
    for key in node if isinstance(node, dict) else range(min(len(node), 1)):
        yield node, key
        if isinstance(node[key], dict | list) and "$array" not in node[key]:
            yield from slots(node[key])


def inconsistent(name):
    """Each file that differs from a stored one in one entry or array."""
    members = members_of(name)
    manifest = json.loads(members["manifest.json"])
    for node, key in list(slots(manifest["fit"])):
        own = node[key]
        shorter = own[1:] if isinstance(own, list) else [1]
        for node[key] in (None, -1, 10**9, "x", shorter, {"$array": "arrays/0.npy"}):
            yield key, members, manifest
        node[key] = own
    for key in (x for x in members if x.endswith(".npy")):
        x = np.load(io.BytesIO(members[key]))
        for array in (x[1:], x[..., :-1], x[:0], x[None], x * 0, x + 99, x - 99, x * np.nan):
            yield key, members | {key: npy(array)}, None


@pytest.mark.parametrize("name", FITS)
def test_an_inconsistent_file_raises_nothing_but_input_errors(name, tmp_path):
    new = new_specimens()
    for number, (key, members, manifest) in enumerate(inconsistent(name)):
        if number % 11 == 0:
            with suppress(pk.InputError):
                fit = pk.load(write(tmp_path / "fit.zip", members, manifest))
                assert str(fit), key
                answers(fit, new)
