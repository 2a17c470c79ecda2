from .labels import check_numbers as check_numbers
from .recipe import field_levels as field_levels
from .recipe import tip_variable as tip_variable
from .stored import restore_additive_model as restore_additive_model
