"""Networks in a saved fit.

A `network` has:

- `traits`, their `given_order`, `n`, `means` and `cross_products`.
- `score`, `penalty` and `prior`.
- `dag` and `pattern` (parents × children), and `equivalence_class`.
- For breeding values, `genetic`: the `lines`, and the `draws` of the cross-products.
- For an average, `strength`, `direction`, and the `networks` of a consensus.
"""

from graphlib import TopologicalSorter

import numpy as np

from phenokit.network.averaging import AveragedNetwork
from phenokit.network.result import Network
from phenokit.network.sample import Sample
from phenokit.network.settings import SCORES, Criterion
from phenokit.network.uncertainty import Uncertainty
from phenokit.result import Entries, Record, provenance

SQUARE = ("traits", "traits")


def store_network(network: Network) -> Entries:
    sample, criterion = network._sample, network._criterion
    entries = {
        "kind": "network",
        "traits": sample.names,
        "given_order": sample.shown,
        "n": sample.rows,
        "means": sample.means,
        "cross_products": sample.scatter,
        "dropped": sample.dropped,
        "caution": sample.caution,
        "score": criterion.name,
        "penalty": float(criterion.penalty),
        "prior": criterion.prior and np.array(criterion.prior),
        "dag": network._dag,
        "pattern": network._pattern,
        "equivalence_class": network._equivalent,
        "description": network._origin,
        **provenance(network),
    }
    if sample.uncertainty:
        entries["genetic"] = {"lines": sample.uncertainty.lines, "draws": sample.uncertainty.draws}
    if isinstance(network, AveragedNetwork):
        entries |= {"strength": network._strength, "direction": network._direction}
        entries["networks"] = [store_network(own) for own in network.networks]
    return entries


def restore_network(record: Record) -> Network:
    record.kind(("network",))

    def uncertainty(own: Record) -> Uncertainty:
        draws = own.floats("draws", None, *SQUARE)
        own.require(len(draws) > 1, "draws", "number 2 or more")
        return Uncertainty(own.whole("lines", 2), record.whole("n", 2), draws)

    sample = Sample(
        record.texts("traits", "traits"),
        record.indices("given_order", "traits", below="traits", unique=True),
        record.whole("n", 2),
        record.floats("means", "traits"),
        record.floats("cross_products", *SQUARE),
        record.labels("dropped"),
        record.text("caution"),
        record.optional("genetic", uncertainty),
    )
    record.require((sample.scatter.diagonal() > 0).all(), "cross_products", "have positive squares")
    score = record.kind(SCORES, "score")
    prior = tuple(record.floats("prior", 2, positive=True).tolist()) if score == "bge" else None
    criterion = Criterion(score, record.number("penalty", 0), prior)
    dag, pattern = (record.array(name, "b", *SQUARE) for name in ("dag", "pattern"))
    record.require((pattern | pattern.T)[dag].all(), "pattern", "have each edge of the DAG")
    # This raises at a cycle.
    TopologicalSorter({j: np.flatnonzero(x).tolist() for j, x in enumerate(dag.T)}).prepare()
    parts = sample, criterion, dag, pattern, record.flag("equivalence_class")
    if "strength" not in record:
        return Network(*parts, record.text("description"), **record.provenance())
    networks = tuple(map(restore_network, record.parts("networks")))
    needed = {"agreement": object} if networks else {"threshold": float, "forbidden": object}
    support = record.floats("strength", *SQUARE), record.floats("direction", *SQUARE)
    return AveragedNetwork(
        *parts, record.text("description"), *support, networks, **record.provenance(**needed)
    )
