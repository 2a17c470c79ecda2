from .labels import check_numbers as check_numbers
from .recipe import field_levels as field_levels
from .recipe import tip_variable as tip_variable
