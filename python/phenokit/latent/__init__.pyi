from .confirmatory import check_same_traits as check_same_traits
from .confirmatory import ratio_scales as ratio_scales
from .stored import restore_factors as restore_factors
