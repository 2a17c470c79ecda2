from .confirmatory import check_same_traits as check_same_traits
from .stored import restore_factors as restore_factors
