from .inputs import stray_text as stray_text
from .plot_latent import grid_of_maps as grid_of_maps
from .stored import restore_genda as restore_genda
from .stored import restore_multida as restore_multida
