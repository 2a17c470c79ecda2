from .stored import restore_gblup as restore_gblup
