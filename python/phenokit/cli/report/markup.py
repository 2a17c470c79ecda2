"""HTML in which any text is escaped, unless it is `Html` already."""

from __future__ import annotations

import base64
import html
import io
import math
import warnings
from collections.abc import Iterable, Mapping
from importlib import resources
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

DPI = 170
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Html(str):
    """Finished markup."""


def joined(parts: Iterable[Any]) -> Html:
    return Html("".join(x if isinstance(x, Html) else html.escape(str(x)) for x in parts))


def _opening(name: str, attributes: Mapping[str, Any]) -> str:
    pairs = (f' {k.rstrip("_")}="{html.escape(str(v))}"' for k, v in attributes.items() if v)
    return f"<{name}{''.join(pairs)}>"


def tag(name: str, /, *content: Any, **attributes: Any) -> Html:
    return Html(f"{_opening(name, attributes)}{joined(content)}</{name}>")


def number(value: Any) -> str:
    """Four significant digits, whole numbers in full, and nothing for an empty cell."""
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return ""
    if value.is_integer() or 1000 <= abs(value) < 1e10:
        return f"{value:.0f}"
    return f"{value:#.4g}"


def p_value(p: float) -> str:
    return "" if math.isnan(p) else f"{p:.4g}"


def table(frame: pd.DataFrame, name: str, headings: Mapping[str, str], **attributes: Any) -> Html:
    """The index under `name`, and the columns of `headings`. A P of 0.05 or less stands out."""

    def cell(column: str, value: Any) -> Html:
        if column in ("p", "p_adjusted"):
            last = column == list(headings)[-1]
            return tag("td", p_value(value), class_="low" * (last and value <= 0.05 + 1e-12))
        return tag("td", number(value), class_=kinds[column])

    kinds = {column: "text" * (frame[column].dtype.kind not in "fiu") for column in headings}
    top = [tag("th", title, scope="col", class_=kinds[key]) for key, title in headings.items()]
    head = tag("thead", tag("tr", tag("th", name, scope="col", class_="text"), *top))
    rows = [
        tag("tr", tag("th", label, scope="row", class_="text"), *map(cell, headings, values))
        for label, *values in frame[list(headings)].itertuples()
    ]
    return tag("div", tag("table", head, tag("tbody", *rows), **attributes), class_="scroll")


def picture(figure: Figure, caption: str) -> Html:
    stream = io.BytesIO()
    with warnings.catch_warnings():
        # The tables give in full any name that the figures' font or width cannot.
        warnings.filterwarnings("ignore", "Glyph|constrained_layout", UserWarning)
        figure.savefig(stream, format="png", dpi=DPI, bbox_inches="tight", pad_inches=0.08)
    source = f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
    width = f"max-width:min(100%,{figure.get_figwidth() * 96:.0f}px)"
    image = Html(_opening("img", {"src": source, "alt": caption, "style": width}))
    return tag("figure", image, tag("figcaption", caption))


def document(title: str, *body: Any) -> str:
    style = resources.files(__package__).joinpath("style.css").read_text("utf-8")
    settings = [
        {"charset": "utf-8"},
        {"http-equiv": "Content-Security-Policy", "content": POLICY},
        {"name": "viewport", "content": "width=device-width, initial-scale=1"},
    ]
    metas = [Html(_opening("meta", attributes)) for attributes in settings]
    head = tag("head", *metas, tag("title", title), tag("style", Html(style)))
    return f"<!DOCTYPE html>\n{tag('html', head, tag('body', *body), lang='en')}\n"
