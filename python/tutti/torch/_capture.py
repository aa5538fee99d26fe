"""Turns the user's Python into a graph of ATen ops that change nothing in place.

The graph's inputs are the tensors among the arguments, and then every tensor of the surroundings.
Its outputs are the result's tensors, and then the new values of inputs that the Python has changed.
"""

import contextlib
import io
import logging
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy
import torch
import torch.fx.traceback
from torch import Tensor
from torch.export.graph_signature import OutputKind
from torch.fx import Node

from .._errors import Error
from .._lines import citing, line_of, users_line
from . import _custom_ops, _private, lowerings
from ._sizes import Domain, Shapes
from ._surroundings import Survey, is_library
from ._trace import Request, Trace
from ._trees import Tree
from ._watch import Origin, is_users

aten = torch.ops.aten
_SQUEEZES = (aten.squeeze, aten.squeeze_, aten.squeeze_copy)


@dataclass
class Capture:
    graph: torch.fx.Graph
    inputs: list[Node]
    constants: dict[Node, Tensor]
    results: list[Node]
    changes: dict[int, Node]  # By the position of the input.
    tree: Tree  # Of the result.
    origins: list[Origin]
    domain: Domain
    # The attributes that get a new tensor, each as its dict and its name. Their values end
    # `results`.
    reassigned: list[tuple[dict[str, Any], str]]
    differentiated: list[int]  # The positions of the results that the request picked.
    reached: set[int]  # The inputs that autograd would give a gradient.
    names: list[str]  # Of the inputs.
    notices: list[str] = field(default_factory=list)  # What the user should know that it loses.


class _Exported(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, run: Callable[..., list[Tensor]]) -> None:
        super().__init__()
        self.run = run

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        return self.run(tensors)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Export prints whole graphs when it fails, and warns of its own deprecations."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def _export(trace: Trace, shapes: Shapes, varies: Sequence[Sequence[bool]]) -> Any:
    likes = [*trace.request.arguments, *trace.survey.tensors]
    with _private.without_subclasses():
        every_shape = [*shapes, *(tensor.shape for tensor in trace.survey.tensors)]
        # They are never read or written, so they take no memory.
        examples = [
            torch.empty(shape, dtype=like.dtype, requires_grad=like.requires_grad)
            for like, shape in zip(likes, every_shape)
        ]
    choice = {True: torch.export.Dim.AUTO, False: torch.export.Dim.STATIC}
    axes = [[choice[each] for each in flags] for flags in varies] + [None] * len(
        trace.survey.tensors
    )
    state = torch.get_rng_state()
    # Export wants at least one input.
    program = torch.export.export(
        _Exported(lambda tensors: trace(tensors[:-1])),
        ([*examples, torch.empty(0)],),
        dynamic_shapes=([*axes, None],),
        strict=False,
    )
    if not torch.equal(state, torch.get_rng_state()):
        torch.set_rng_state(state)
        raise Error(
            f"{users_line()}: the function seeds PyTorch, but tutti draws from the team's seed; "
            "pass "
            "fixed noise in as a tensor"
        )
    return program


def _domain(before: Any, inputs: list[Node], count: int) -> Domain:
    shapes = [
        [_private.formula_of(size) for size in node.meta["val"].shape] for node in inputs[:count]
    ]
    symbols = {
        symbol for shape in shapes for size in shape for symbol in sympy.sympify(size).free_symbols
    }
    if not symbols:
        return Domain(shapes, [])
    conditions, bounds = _private.conditions_of(inputs[0].meta["val"])
    conditions += [
        each
        for symbol in symbols
        for each in (symbol >= bounds[symbol][0], symbol <= bounds[symbol][1])
    ]
    for node in before.graph.nodes:
        if getattr(node.target, "overloadpacket", None) in _SQUEEZES:
            # Export takes it for granted that an axis which varies is not 1, and so is kept.
            shape = node.args[0].meta["val"].shape
            axes = np.ravel(node.args[1]) if len(node.args) > 1 else range(len(shape))
            sizes = [sympy.sympify(_private.formula_of(shape[axis])) for axis in axes if shape]
            conditions += [sympy.Ne(size, 1) for size in sizes if size.free_symbols]
        if node.target is aten._assert_scalar.default and isinstance(node.args[0], Node):
            conditions.append(_private.formula_of(node.args[0].meta["val"]))
    conditions = [sympy.sympify(each) for each in conditions]
    return Domain(
        shapes, list({each for each in conditions if each.free_symbols <= symbols} - {sympy.true})
    )


def _ops_behind(program: Any) -> list[Any]:
    """Describes the ops that the results depend on, without their names. `.to` counts as a view."""
    needed = set(program.graph.output_node().all_input_nodes)
    for node in reversed(program.graph.nodes):
        needed.update(node.all_input_nodes if node in needed else ())
    return sorted(
        f"{node.target}{torch.fx.map_arg(node.args, lambda _: None)}"
        for node in needed
        if isinstance(node.target, _private.Op)
        and not node.target.is_view
        and isinstance(node.meta.get("val"), Tensor)
    )


def _check_side_effect(trace: Trace, program: Any, export: Callable[[Trace], Any]) -> list[str]:
    """An attribute that the Python sets is harmless if a second run neither changes nor uses it."""
    if trace.side_effect is None:
        return []
    twice = Trace(trace.request, Survey(trace.request.roots, names=True), runs=2)
    second = _ops_behind(export(twice))
    if twice.side_effect is not None or second != _ops_behind(program):
        raise Error(
            f"{users_line()}: the function changes `{twice.side_effect or trace.side_effect}` each "
            "time that it runs, which a graph cannot do; keep such state in a buffer of a fixed "
            "shape, or pass it in and return it"
        )
    return [
        f"the function stores a tensor in `{trace.side_effect}`, which a graph does not do; return "
        "it "
        "instead"
    ] * trace.stores_tensor


def _attempt(request: Request, shapes: Shapes, varies: Sequence[Sequence[bool]]) -> Capture:
    """The first export may show two things that a second can do better."""
    trace = Trace(request, Survey(request.roots, names=True))
    program, watch = _export(trace, shapes, varies), trace.watch
    # The survey did not reach these.
    strangers = [
        each
        for each in watch.strangers.values()
        if isinstance(each, Tensor) or next(each.parameters(), None) is not None
    ]
    if are_new := bool(strangers) and not any(
        isinstance(root, _Strangers) for root in request.roots
    ):
        request.roots.append(_Strangers(strangers))
    # Python's `len` must return an int, which fixes the size. So those who call it get another.
    request.scopes_of_len |= (
        scopes := {key: scope for key, scope in watch.scopes_of_len.items() if "len" not in scope}
    )
    if are_new or scopes:
        trace = Trace(request, Survey(request.roots, names=True))
        program = _export(trace, shapes, varies)
    if bodies := [node for node in program.graph.nodes if node.op == "get_attr"]:
        raise Error(
            f"{users_line()}: tutti cannot run {next(iter(bodies[0].users)).target}, an op that "
            "holds a "
            "graph; write it with torch.where, or with a plain loop"
        )
    notices = _check_side_effect(trace, program, lambda twice: _export(twice, shapes, varies))
    if trace.changes_argument:
        notices.append(
            "the function puts new tensors in one of its arguments, which a graph does not do; "
            "return them, and use what is returned"
        )
    for module in trace.survey.modules:
        hooks = [getattr(hook, "__code__", None) for hook in _private.forward_hooks_of(module)]
        if any(code and not is_library(code.co_filename) for code in hooks):
            notices.append(
                "a forward hook has become part of the graph, so its Python will not run again"
            )

    functional = program.run_decompositions(
        _private.decompositions_but(lowerings.TABLE) | _custom_ops.DECOMPOSITIONS
    )
    placeholders = [node for node in functional.graph.nodes if node.op == "placeholder"]
    known = functional.graph_signature.inputs_to_lifted_tensor_constants
    inputs = [node for node in placeholders if node.name in functional.graph_signature.user_inputs][
        :-1
    ]
    places = {node.name: at for at, node in enumerate(inputs)}
    results, changes = [], {}
    for spec, node in zip(
        functional.graph_signature.output_specs, functional.graph.output_node().args[0]
    ):
        if spec.kind == OutputKind.USER_OUTPUT:
            results.append(node)
        elif spec.kind == OutputKind.USER_INPUT_MUTATION:
            changes[places[spec.target]] = node
    for before, after in zip(program.graph.output_node().args[0], results):
        if before.meta["val"].dim() != after.meta["val"].dim():
            raise Error(f"{users_line()}: PyTorch's own decomposition of {before.target} is faulty")
    count = len(request.arguments)
    names = [f"argument {at}" for at in range(count)]
    names += [trace.survey.names[id(tensor)] or "tensor" for tensor in trace.survey.tensors]
    constants = {
        node: functional.constants[known[node.name]] for node in placeholders if node.name in known
    }
    return Capture(
        functional.graph,
        inputs,
        constants,
        results,
        changes,
        trace.tree,
        trace.watch.origins,
        _domain(program, inputs, count),
        trace.reassigned,
        trace.differentiated,
        trace.reached,
        names,
        notices,
    )


class _Strangers(list[Any]):
    """What a capture came across that cannot be reached from the function."""


def _explain(error: Exception) -> Error:
    frames = list(traceback.walk_tb(error.__traceback__))
    start = next(
        (at for at, (frame, _) in enumerate(frames) if frame.f_code is Trace.__call__.__code__),
        len(frames),
    )
    layers = [
        frame.f_locals["self"]
        for frame, _ in frames[start:]
        if not is_users(frame) and frame.f_code.co_name == "forward" and "self" in frame.f_locals
    ]
    frames = [(frame, number) for frame, number in frames[start:] if is_users(frame)]
    line = line_of(frames[-1][0])._replace(number=frames[-1][1]) if frames else users_line()
    if isinstance(error, _private.DataDependent) and layers and not list(layers[-1].children()):
        return Error(
            f"{line}: with these settings, {layers[-1]} needs the values in a tensor for its "
            "Python, "
            "which a graph cannot give it"
        )
    if isinstance(error, _private.DataDependent):
        return Error(
            f"{line}: Python branches on, or takes a size from, the values in a tensor, which a "
            "graph cannot do; use torch.where or a mask"
        )
    first_lines = str(error).strip().split("\n\n")[0]
    return Error(f"{line}: PyTorch cannot capture this: {type(error).__name__}: {first_lines}")


def capture(request: Request, shapes: Shapes, images_vary: bool) -> Capture:
    """Captures a graph that is valid for these shapes, and for as many others as it can be.

    Sizes that vary make export several times slower on images. So unless `images_vary`, only the
    first axis of a tensor with four or more does.
    """

    def varying(examples: Shapes) -> list[list[bool]]:
        return [
            [
                size > 1 and (axis == 0 or images_vary or len(shape) < 4)
                for axis, size in enumerate(shape)
            ]
            for shape in examples
        ]

    # An axis of 1 may broadcast, and must be fixed. So a batch of one row is captured as if it had
    # more.
    is_one_row = next((shape[0] for shape in shapes if shape), None) == 1
    more_rows = [
        (3, *shape[1:]) if is_one_row and shape and shape[0] == 1 else shape for shape in shapes
    ]
    attempts = [
        (more_rows, varying(more_rows), True),
        (shapes, varying(shapes), False),
        (shapes, [[False] * len(shape) for shape in shapes], False),
    ]
    with_gradients = torch.is_grad_enabled()
    for attempt in attempts:
        examples, flags, sizes_may_be_one = attempt
        try:
            with (
                _quietly(),
                citing(users_line()),
                torch.inference_mode(False),
                torch.set_grad_enabled(with_gradients),
                _private.exporting(sizes_may_be_one),
            ):
                made = _attempt(request, examples, flags)
        except Error:
            raise
        except Exception as error:
            if attempt is attempts[-1]:
                raise _explain(error) from error
        else:
            if made.domain.values_for(shapes) is not None:
                break
    return made
