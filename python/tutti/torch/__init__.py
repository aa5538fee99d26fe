"""Trains and runs unchanged PyTorch models on a team, with the answer that one device would give.

    step = tutti.torch.trainer(team, model, optimizer, loss=lambda model, batch:
    model(**batch).loss) for batch in loader:
        loss = step(batch)

PyTorch only captures the graph, by torch.export. tutti differentiates it and runs it.
"""

# The way of a call through this package:
#   _cache         finds the _program for a call, or has one made
#   _surroundings  tells whether anything that the Python can see has changed since its capture
#   _capture       exports the Python. _trace runs it, and _watch sees each call of PyTorch's
#   _translation   turns the graph into Exprs, by the table in lowerings/ and the extents of _sizes
#   _weights       keeps parameters, buffers and optimizer state in the team's variables

from ._function import Function as Function
from ._function import function as function
from ._trainer import Trainer as Trainer
from ._trainer import trainer as trainer
from .lowerings import lowers as lowers
