"""Logarithmic axes."""

from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter


class _PlainLog(LogFormatter):
    """Ticks as 0.1 and 200, not as powers of ten."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}"


def set_log(ax: Axes, name: str, *, short: bool = False) -> None:
    """For the axis "x" or "y". A `short` one has room for fewer labels."""
    ax.set(**{f"{name}scale": "log"})
    axis = ax.xaxis if name == "x" else ax.yaxis
    axis.set_major_formatter(_PlainLog())
    decades = (1, 0.3) if short else (2, 0.5)
    axis.set_minor_formatter(_PlainLog(labelOnlyBase=False, minor_thresholds=decades))
