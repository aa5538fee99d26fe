"""Layers, optimizers, batches and checkpoints. Names, shapes and first values are PyTorch's."""

from ._core._nn import *  # noqa: F403
from ._records import Checkpoint as Checkpoint
from ._records import LoadReport as LoadReport
from ._records import Mixture as Mixture
from ._records import ParameterGroup as ParameterGroup
