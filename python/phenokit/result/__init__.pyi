from .base import Result as Result
from .base import read_only as read_only
from .citation import citation_of as citation_of
from .export import plain as plain
from .export import public_attributes as public_attributes
