"""Runs a function that was written for one device on every GPU, or every core.

    import numpy as np
    import tutti as tt

    with tt.fork() as team:
        x = tt.input("x", np.float32, (tt.rows, 2))
        f = team.function(inputs=[x], outputs=x.var(0))
        print(f([[1, 10], [2, 20], [6, 60]]))

`tutti.nn` has layers and optimizers, and `tutti.torch`, which you import yourself, runs PyTorch
models.
"""

# NumPy comes first, so that an environment with a C++ runtime of its own, as conda's, has loaded
# that before the extension asks for one.
import numpy as _numpy  # noqa: F401

from . import nn as nn
from ._core import *  # noqa: F403
from ._core import __version__ as __version__
from ._errors import Cancelled as Cancelled
from ._errors import Error as Error
from ._errors import WorkerError as WorkerError
from ._errors import WorkerLost as WorkerLost
from ._records import Eigh as Eigh
from ._records import Recurrent as Recurrent
from ._records import ReplResult as ReplResult
from ._records import TopK as TopK
from ._records import Update as Update
from ._worker import Worker as Worker
from ._worker import this_worker as this_worker
