from .sample import Sample as Sample
from .sample import as_modules as as_modules
