from .confirmatory import check_same_traits as check_same_traits
