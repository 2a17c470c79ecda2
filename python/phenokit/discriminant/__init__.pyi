from .inputs import stray_text as stray_text
from .plot_latent import grid_of_maps as grid_of_maps
