"""How work runs: threads, progress, memory, executors and checkpoints."""

from phenokit.runtime.memory import check_memory, check_pairs
from phenokit.runtime.pieces import distribute
from phenokit.runtime.progress import Job
from phenokit.runtime.settings import options

__all__ = ["Job", "check_memory", "check_pairs", "distribute", "options"]
