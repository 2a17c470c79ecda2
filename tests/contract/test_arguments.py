"""An argument has one name and one default, whichever method takes it."""

import inspect
from fnmatch import fnmatch

import phenokit as pk
import pytest
from phenokit.result.base import Result

DEFAULTS = {
    "ax": [None],
    "confidence": [0.95, None],
    "id": [None],
    "interval": ["confidence"],
    "mirrored": ["refuse"],
    "permutations": [999, None],
    "se": [False],
    "seed": [0, None],
    "subjects": [None],
    "tree": [None],
    "unaligned": ["refuse"],
}
OTHER_NAMES = {
    "confidence": ["level", "conf_level", "ci"],
    "new": ["newdata", "new_data"],
    "permutations": ["iter", "n_permutations", "nperm"],
    "replicates": ["replicate"],
    "seed": ["random_state", "rng"],
    "statistic": ["test"],
    "subjects": ["subject", "individual", "individuals"],
    "tree": ["phy", "phylogeny"],
}


def descendants(kind):
    for child in kind.__subclasses__():
        yield child
        yield from descendants(child)


@pytest.fixture(scope="module")
def signatures():
    functions = [getattr(pk, name) for name in pk.__all__]
    for kind in {*filter(inspect.isclass, functions), *descendants(Result)}:
        functions += [x for name, x in inspect.getmembers(kind) if not name.startswith("_")]
    return {
        f.__qualname__: inspect.signature(f).parameters
        for f in functions
        if inspect.isfunction(f) and f.__module__.startswith("phenokit")
    }


def test_no_argument_has_a_second_name(signatures):
    wanted = {other: name for name, others in OTHER_NAMES.items() for other in others}
    assert not [(f, x, wanted[x]) for f, names in signatures.items() for x in names if x in wanted]


def test_an_argument_has_the_same_default_everywhere(signatures):
    assert not [
        (function, name, argument.default)
        for function, arguments in signatures.items()
        for name, argument in arguments.items()
        if name in DEFAULTS and argument.default not in [*DEFAULTS[name], argument.empty]
    ]


def test_every_model_predicts_new_rows(signatures):
    first = {list(x)[1] for name, x in signatures.items() if fnmatch(name, "*.predict")}
    # scikit-learn fixes the classifiers' name for it.
    assert first == {"new", "X"}
