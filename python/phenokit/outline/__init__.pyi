from .fourier import EllipticFourier as EllipticFourier
from .normalization import Normalization as Normalization
from .silhouettes import Tracing as Tracing
from .stored import restore_fourier as restore_fourier
from .stored import restore_normalization as restore_normalization
from .stored import store_normalization as store_normalization
from .tones import check_pixels as check_pixels
