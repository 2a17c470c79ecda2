"""Logarithmic axes."""

from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter


class _PlainLog(LogFormatter):
    """Ticks as 0.1 and 200, not as powers of ten."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}"


def set_log(ax: Axes, name: str) -> None:
    """For the axis "x" or "y"."""
    ax.set(**{f"{name}scale": "log"})
    axis = ax.xaxis if name == "x" else ax.yaxis
    axis.set_major_formatter(_PlainLog())
    axis.set_minor_formatter(_PlainLog(labelOnlyBase=False, minor_thresholds=(2, 0.5)))
