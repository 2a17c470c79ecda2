"""How work runs: threads, progress, executors and checkpoints."""

from phenokit.runtime.pieces import distribute
from phenokit.runtime.progress import Job
from phenokit.runtime.settings import options

__all__ = ["Job", "distribute", "options"]
