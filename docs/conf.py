"""`make docs` builds the site, and runs the worked examples for their output and figures."""

import os

import phenokit
from phenokit.result.base import Result
from sphinx.application import Sphinx

project = "phenokit"
release = phenokit.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = "phenokit"
html_show_copyright = False
html_show_sourcelink = False

myst_heading_anchors = 3
nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = -1
nb_output_stderr = "remove"  # Progress bars.
# The notebooks inherit this, and any other backend would leave their figures out.
os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"

autodoc_typehints = "none"
autodoc_default_options = {
    "exclude-members": "get_metadata_routing, set_output, set_score_request, set_fit_request"
}
autodoc_member_order = "bysource"
napoleon_google_docstring = False
# As fields, the words of a type would link to any attribute of that name.
napoleon_use_param = False
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_rtype = False
default_role = "code"


def _reference() -> str:
    """Every public function, and then every class."""
    public = {name: getattr(phenokit, name) for name in phenokit.__all__}
    classes = {f"phenokit.{name}": kind for name, kind in public.items() if isinstance(kind, type)}
    lines = ["## Functions", "```{eval-rst}"]
    lines += [
        f".. autofunction:: phenokit.{n}" for n, x in public.items() if x not in classes.values()
    ]
    lines += ["```", "## Classes", "```{eval-rst}"]
    for path, kind in sorted(classes.items(), key=lambda item: item[1].__name__):
        # Users never construct most results, so their fields are no signature.
        signature = "()" if issubclass(kind, Result) and kind is not phenokit.Landmarks else ""
        inherited = "Result,BaseEstimator,BaseException" if kind is not Result else "object"
        lines += [f".. autoclass:: {path}{signature}", "   :members:"]
        lines += [f"   :inherited-members: {inherited}", ""]
    return "\n".join([*lines, "```"])


def setup(app: Sphinx) -> None:
    def complete(app: Sphinx, page: str, source: list[str]) -> None:
        if page == "api":
            source[0] += f"\n{_reference()}\n"

    app.connect("source-read", complete)
