from .stored import restore_gblup as restore_gblup
from .wide import restore_wide_gblup as restore_wide_gblup
