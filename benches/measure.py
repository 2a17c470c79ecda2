"""Times a method beside its peers, and finds what falls short."""

from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, replace

import phenokit as pk

from benches.method import Method, Peer
from benches.timing import Inputs, R, Recorded, RSession, Timing, time_python

# A call that is quicker than this has no target unless it names one.
NOTICED_SECONDS = 0.02
USUAL_TARGET = 2
# R is stopped once it has had this long, and has shown the target to be met.
PATIENCE_SECONDS, LARGE_PATIENCE_SECONDS = 1, 10
REPEAT_SECONDS, LARGE_REPEAT_SECONDS = 0.1, 0.7


@dataclass(frozen=True)
class Ratio:
    """A peer's time over ours."""

    value: float
    target: float
    bound: bool
    """The peer was stopped, so the true ratio is higher."""
    recorded: bool
    agrees: bool


@dataclass(frozen=True)
class Measurement:
    n: int
    """0 for a large study."""
    seconds: float
    megabytes: float | None
    ratios: dict[str, Ratio]


def _target(method: Method, peer: str, seconds: float) -> float:
    usual = 1 if method.one_call else USUAL_TARGET
    return method.targets.get(peer, usual if seconds > NOTICED_SECONDS else 0)


def _per_effective_draws(method: Method, timing: Timing) -> Timing:
    if method.effective_draws is None:
        return timing
    return replace(timing, seconds=1000 * timing.seconds / method.effective_draws(timing.answer))


def _time_peer(
    peer: Peer, inputs: Inputs, r: RSession, repeat_for: float, patience: float
) -> Timing | None:
    """None if the peer is not installed."""
    if isinstance(peer, Recorded):
        return peer.timing()
    if isinstance(peer, R):
        with closing(RSession()) if peer.alone else nullcontext(r) as session:
            return session.time(peer, inputs, repeat_for, patience / peer.scale)
    with suppress(ImportError):
        return time_python(peer, inputs, repeat_for)
    return None


def _measure_at(method: Method, n: int, r: RSession | None, patience: float) -> Measurement:
    inputs, repeat_for = method.inputs(n), REPEAT_SECONDS if n else LARGE_REPEAT_SECONDS
    recorded = any(isinstance(peer, Recorded) for peer in method.peers.values())
    with pk.options(threads=1) if recorded else nullcontext():
        ours = _per_effective_draws(method, time_python(method.ours, inputs, repeat_for))
    if method.effective_draws is not None:
        patience = float("inf")
    ratios = {}
    for name, peer in method.peers.items() if r else ():
        target = _target(method, name, ours.seconds)
        enough = max(patience, 1.25 * max(target, USUAL_TARGET) * ours.seconds)
        if theirs := _time_peer(peer, inputs, r, repeat_for, enough):
            recorded = isinstance(peer, Recorded)
            ratios[name] = Ratio(
                _per_effective_draws(method, theirs).seconds / ours.seconds,
                target,
                theirs.answer is None and not recorded,
                recorded,
                method.tolerance is None or ours.agrees_with(theirs, method.tolerance),
            )
    return Measurement(n, ours.seconds, ours.megabytes, ratios)


def measure(method: Method, r: RSession | None, patience: float = 0) -> list[Measurement]:
    """At the usual size and ten times that, or the one large study. Without `r`, ours alone."""
    if not method.sizes:
        return [_measure_at(method, 0, r, patience or LARGE_PATIENCE_SECONDS)]
    usual = method.sizes[-1]
    return [_measure_at(method, n, r, patience or PATIENCE_SECONDS) for n in (usual, 10 * usual)]


def faults(method: Method, measurements: list[Measurement]) -> list[str]:
    found = []
    for at in measurements:
        where = f" at n = {at.n:,}" if at.n else ""
        for name, ratio in at.ratios.items():
            if ratio.value < ratio.target:
                found.append(f"{ratio.value:.3g}× {name}{where}, for a target of {ratio.target:g}×")
            if not ratio.agrees:
                found.append(f"another answer than {name}'s{where}")
    usual, tenfold = measurements[0].seconds, measurements[-1].seconds
    # Twice the job's growth allows for logarithms, and for data that outgrow the cache.
    if tenfold > max(2 * 10**method.order * usual, NOTICED_SECONDS):
        found.append(f"{tenfold / usual:.0f} times as long at ten times the size")
    return found
