"""A network with its regressions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from phenokit import _core
from phenokit.data import Floats, Ids, Indices
from phenokit.formula import describe_dropped
from phenokit.network.intervention import Intervention, intervene
from phenokit.network.sample import Sample
from phenokit.network.settings import SCORES, Criterion, Marks
from phenokit.result import Result, Saveable, Stored

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Network(Saveable, Result):
    """A Gaussian Bayesian network: each trait is regressed on its parents.

    Several DAGs can fit the data equally well. `edges` lists one of them, and its column `directed`
    says which directions they all share.

    References
    ----------
    Scutari, M. (2010). Learning Bayesian networks with the bnlearn R package. Journal of
    Statistical Software 35(3), 1-22.

    Meek, C. (1995). Causal inference and causal explanation with background knowledge.
    Proceedings of the 11th Conference on Uncertainty in Artificial Intelligence, 403-410.
    """

    _sample: Sample
    _criterion: Criterion
    _dag: Marks
    _pattern: Marks
    _equivalent: bool
    """Whether the pattern is a class of equivalent DAGs, not just edges of unknown direction."""
    _origin: str

    @property
    def nodes(self) -> tuple[str, ...]:
        """The traits, in the order of the data."""
        return tuple(self._sample.names[i] for i in self._sample.shown)

    @property
    def n(self) -> int:
        """The number of rows used."""
        return self._sample.uncertainty.lines if self._sample.uncertainty else self._sample.rows

    @property
    def dropped(self) -> Ids:
        """The ids, or else the positions, of the rows that had a gap."""
        return self._sample.dropped

    @property
    def score(self) -> float:
        """The score of the DAG in `edges`: BIC by default, with higher being better."""
        return float(self._scores.sum())

    @cached_property
    def _scores(self) -> Floats:
        return _core.network_scores(
            self._sample.scatter, self._sample.rows, self._criterion, self._dag
        )

    @cached_property
    def _regressions(self) -> tuple[Floats, Floats, Floats]:
        """Each trait's row of slopes, its row of their errors, and its residual variance."""
        self._sample.check_predictors(self._dag.sum(axis=0).max())
        sample, dag = self._sample, self._dag
        slopes, errors, variances = _core.network_regressions(sample.scatter, sample.rows, dag)
        if sample.uncertainty:
            errors = sample.uncertainty.standard_errors(
                lambda scatter: _core.network_regressions(scatter, sample.rows, dag)[0]
            )
        return slopes, errors, variances

    def _pairs(self, marks: Marks) -> tuple[Indices, Indices, dict[str, Any]]:
        """The ends of the marked arcs in order of their names, as positions and as columns."""
        names = np.array(self._sample.names, object)
        order = np.argsort(names)
        starts, ends = (order[i] for i in marks[order[:, None], order].nonzero())
        return starts, ends, {"from": names[starts], "to": names[ends]}

    def _support(self) -> dict[str, Floats]:
        """Further columns of `edges`, each as a matrix."""
        return {}

    @property
    def edges(self) -> pd.DataFrame:
        """One row an edge: `from to directed coefficient se`.

        Where `directed` is false the data leave the direction open, and `from` and `to` are only
        one possibility. The standard errors take the graph as known.
        """
        import pandas as pd

        starts, ends, columns = self._pairs(self._dag)
        columns["directed"] = ~self._pattern[ends, starts]
        columns |= {name: values[starts, ends] for name, values in self._support().items()}
        slopes, errors, _ = self._regressions
        columns |= {"coefficient": slopes[ends, starts], "se": errors[ends, starts]}
        return pd.DataFrame(columns, copy=False)

    @property
    def cpdag(self) -> pd.DataFrame:
        """The edges as `from to`, with each undirected one listed both ways."""
        import pandas as pd

        return pd.DataFrame(self._pairs(self._pattern)[2])

    @property
    def parents(self) -> dict[str, tuple[str, ...]]:
        """Each trait's parents in the DAG of `edges`."""
        names, shown = self._sample.names, self._sample.shown
        return {names[j]: tuple(names[i] for i in shown[self._dag[shown, j]]) for j in shown}

    @property
    def node_table(self) -> pd.DataFrame:
        """Each trait's regression on its parents: `intercept sd r2 score`."""
        import pandas as pd

        sample, (slopes, _, variances) = self._sample, self._regressions
        left = variances * (sample.rows - 1 - self._dag.sum(axis=0))
        columns = {
            "intercept": sample.means - slopes @ sample.means,
            "sd": np.sqrt(variances),
            "r2": 1 - left / np.diag(sample.scatter),
            "score": self._scores,
        }
        return pd.DataFrame(columns, pd.Index(sample.names, name="trait")).iloc[sample.shown]

    def intervene(
        self, traits: str | Mapping[str, float], value: float | None = None, *, how: str = "set"
    ) -> Intervention:
        """Predict every trait's mean after some are set, or selected on.

        Parameters
        ----------
        traits : dict or str
            The new mean of each trait that is acted on; or the name of one trait.
        value : float, optional
            That one trait's new mean. By default its mean rises by one unit.
        how : {"set", "select"}
            `"set"` fixes the traits from outside, so only their descendants respond. `"select"`
            keeps the individuals that have those values, so all correlated traits respond.
        """
        return intervene(
            self._sample, self._dag, self._pattern, self._equivalent, traits, value, how
        )

    def to_networkx(self, *, cpdag: bool = False) -> Any:
        """A `networkx.DiGraph` of `edges`, whose other columns become attributes.

        With `cpdag`, an undirected edge also appears the other way, without a coefficient.
        """
        try:
            import networkx as nx
        except ImportError as error:
            raise ImportError("this needs networkx: pip install 'phenokit[export]'") from error
        graph = nx.DiGraph()
        graph.add_nodes_from(self.node_table.to_dict("index").items())
        for edge in self.edges.to_dict("records"):
            start, end = edge.pop("from"), edge.pop("to")
            graph.add_edges_from([(start, end, edge)])
            if cpdag and not edge["directed"]:
                graph.add_edge(end, start, directed=False)
        return graph

    def plot(self, ax: Axes | None = None, *, labels: str | None = None) -> Axes:
        """Draw the network in layers, with parents above their children.

        An undirected edge is dashed. Colour shows the coefficient's sign, and width the strength
        of an averaged network, or else the standardised coefficient.

        There may be up to 400 edges.

        Parameters
        ----------
        labels : str, optional
            A column of `edges` to write on the edges, such as `"coefficient"` or `"strength"`.
        """
        from phenokit.network.plot import plot_network

        edges, spreads = self.edges, self._sample.spreads
        starts, ends, _ = self._pairs(self._dag)
        weights = edges.get("strength", edges["coefficient"] * spreads[starts] / spreads[ends])
        return plot_network(self._sample.names, edges, np.abs(weights), labels, ax)

    def _stored(self) -> Stored:
        from phenokit.network.stored import restore_network, store_network

        return store_network(self), restore_network

    def _heading(self) -> str:
        edges, open_ = int(self._dag.sum()), int((self._dag & self._pattern.T).sum())
        lines = [
            f"Gaussian network of {len(self.nodes)} traits and {self.n} rows, {self._origin}",
            f"{SCORES[self._criterion.name]} {self.score:.2f} (higher is better); {edges} "
            + ("edge" if edges == 1 else "edges")
            + (f", {open_} of undetermined direction" if open_ else ""),
        ]
        if self._sample.uncertainty:
            lines.append(
                "Of the genetic covariance, allowing for its uncertainty; it is worth at most "
                f"{self._sample.rows} independent rows"
            )
        lines += [describe_dropped(self.dropped) if self.dropped else "", self._sample.caution]
        return "\n".join(filter(None, lines))

    def _summary(self) -> pd.DataFrame | None:
        edges = self.edges
        links = np.where(edges.pop("directed"), " → ", " — ")
        names = zip(edges.pop("from"), links, edges.pop("to"), strict=True)
        return edges.set_axis(["".join(parts) for parts in names]) if len(links) else None
