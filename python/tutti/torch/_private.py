"""Every private or experimental name of PyTorch's that the package uses."""

import contextlib
import functools
from collections.abc import Collection, Iterator
from typing import Any

import torch
import torch.fx.experimental._config
from torch._decomp import decomposition_table
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

Op: Any = torch._ops.OpOverload
DataDependent = GuardOnDataDependentSymNode
# Up to this version, a slice whose bounds may lie outside an axis that varies gets an unknown
# length.
SLICES_NEED_GUARDS = torch.__version__ < (2, 13)
without_subclasses = torch._C.DisableTorchFunctionSubclass


def switches_gradients(function: Any) -> bool:
    return function is torch._C._set_grad_enabled


def validates(function: Any) -> bool:
    """Whether it is an assertion, or the test on which torch.distributions checks its arguments."""
    return function in (torch._is_all_true, torch._assert_async)


def assert_all(test: torch.Tensor, *_: Any, **__: Any) -> bool:
    torch._assert_async(test.all(), "")  # Export drops one that has no message.
    return True


def call_untraced(function: Any, *args: Any) -> Any:
    with torch._C.DisableTorchFunction():
        return function(*args)


def is_fake(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, FakeTensor)


def storage_id(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


# ---- Capture -----------------------------------------------------------------------------------


@contextlib.contextmanager
def exporting(sizes_may_be_one: bool) -> Iterator[None]:
    """Without that flag, export assumes that every size which varies is at least 2."""
    with torch.fx.experimental._config.patch(backed_size_oblivious=sizes_may_be_one):
        yield


def dtype_cast_to(autocast: torch.autocast) -> torch.dtype | None:
    return (
        autocast.fast_dtype if autocast._enabled and autocast.fast_dtype != torch.float32 else None
    )


@functools.cache
def _all_decompositions() -> dict[Any, Any]:
    beyond_core = {
        op: rule
        for op, rule in decomposition_table.items()
        if isinstance(op, Op)
        and op.namespace == "aten"
        and not op._schema.is_mutable
        and not op.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
    }
    return {**beyond_core, **torch.export.default_decompositions().materialize()}


def decompositions_but(kept: Collection[Any]) -> dict[Any, Any]:
    return {op: rule for op, rule in _all_decompositions().items() if op not in kept}


def overloads_of(op: Any) -> list[Any]:
    """Returns the op or, for a name such as aten.add, its forms that change no argument."""
    if not isinstance(op, torch._ops.OpOverloadPacket):
        return [op]
    every = [getattr(op, name) for name in op.overloads()]
    return [
        form
        for form in every
        if not form._schema.is_mutable
        and (not form._schema.arguments or torch._C._dispatch_has_kernel(form.name()))
    ]


def parameters_of(op: Any) -> list[tuple[str, Any, bool]]:
    """Returns the name and default of each, and whether it is a keyword only."""
    return [(each.name, each.default_value, each.kwarg_only) for each in op._schema.arguments]


def formula_of(size: Any) -> Any:
    """Returns a size as an int, or as SymPy's expression of the sizes of the inputs."""
    return (
        size.node.expr if isinstance(size, (torch.SymInt, torch.SymFloat, torch.SymBool)) else size
    )


def conditions_of(example: torch.Tensor) -> tuple[list[Any], dict[Any, tuple[Any, Any]]]:
    """Returns what the capture assumed of the sizes, and the bounds of each symbol."""
    shapes = example.fake_mode.shape_env
    return (
        [shapes.replace(guard.expr) for guard in shapes.guards],
        {symbol: (bounds.lower, bounds.upper) for symbol, bounds in shapes.var_to_range.items()},
    )


def custom_function_of(grad_fn: Any) -> Any:
    """Returns the torch.autograd.Function behind a node of autograd's graph, if there is one."""
    return getattr(grad_fn, "_forward_cls", None)


# ---- Modules, tensors and optimizers -----------------------------------------------------------

_FORWARD_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_BACKWARD_HOOKS = ("_backward_hooks", "_backward_pre_hooks")
# The attributes of every module that have no effect on what it computes.
BOOKKEEPING = frozenset(vars(torch.nn.Module())) - {
    "training",
    "_parameters",
    "_buffers",
    "_modules",
    *_FORWARD_HOOKS,
    *_BACKWARD_HOOKS,
} | {"_flat_weight_refs"}


def tables_of(module: torch.nn.Module) -> list[dict[str, Any]]:
    """Returns the dicts that hold a module's parameters, its buffers and its other attributes."""
    return [module._parameters, module._buffers, vars(module)]


def global_hooks() -> list[Any]:
    tables = vars(torch.nn.modules.module)
    return [
        hook
        for kind in _FORWARD_HOOKS + _BACKWARD_HOOKS
        for hook in tables["_global" + kind].values()
    ]


def forward_hooks_of(module: torch.nn.Module) -> list[Any]:
    return [hook for kind in _FORWARD_HOOKS for hook in getattr(module, kind).values()]


def has_backward_hooks(item: torch.nn.Module | torch.Tensor) -> bool:
    if isinstance(item, torch.Tensor):
        return bool(item._backward_hooks or item._post_accumulate_grad_hooks)
    return bool(item._backward_hooks or item._backward_pre_hooks)


def has_step_hooks(optimizer: torch.optim.Optimizer) -> bool:
    return bool(optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)


def mark_as_stepped(optimizer: torch.optim.Optimizer) -> None:
    """Or a scheduler would warn that it was stepped before its optimizer."""
    optimizer._opt_called = True
