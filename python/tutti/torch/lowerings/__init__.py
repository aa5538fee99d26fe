"""The table of lowerings: for each ATen op, a function that builds it from tutti's ops.

An op without an entry is first broken into simpler ones by PyTorch's own decompositions. So there
are entries only for the simplest ops, and for those that tutti does faster or more exactly when
whole.
"""

from . import (  # noqa: F401
    elementwise,
    images,
    indexing,
    layers,
    movement,
    products,
    reductions,
    sources,
)
from .table import TABLE as TABLE
from .table import lowers as lowers
