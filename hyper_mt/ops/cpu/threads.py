"""Running kernels on torch's tensors and threads."""

import os
from typing import Any

import numba
import torch
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from torch import Tensor

from hyper_mt.ops import backends
from hyper_mt.ops.cpu.simd import Array, kernel

_POINTER, _SIZE = cgutils.voidptr_t, cgutils.intp_t


def arrays(*tensors: Tensor) -> list[Array]:
    return [tensor.numpy(force=True) for tensor in tensors]


@kernel
def share(count: int, part: int, parts: int) -> tuple[int, int]:
    """Where one part of `count` items starts and stops. It is fixed, so sums repeat."""
    return count * part // parts, count * (part + 1) // parts


def use_torch_threads() -> int:
    """Start Numba's threads, and return how many of them torch would use."""
    wanted = torch.get_num_threads()
    if backends.numba_process is None:
        backends.numba_process = os.getpid()
        numba.get_num_threads()
        # The two share OpenMP's pool, which Numba resizes when it starts.
        torch.set_num_threads(wanted)
    return min(wanted, numba.config.NUMBA_NUM_THREADS)


def divide(rows: int, stack: int = 1) -> tuple[int, int]:
    """Threads, and parts: enough for them, as many for each entry of a stack, and none empty."""
    threads = use_torch_threads()
    return threads, stack * max(min(-(-threads // stack), rows // stack), 1)


@intrinsic
def in_parallel(typing: Any, function: Any, division: Any, args: Any) -> Any:
    """function(part, parts, *args) for each part of a `divide`, on Numba's threads.

    `prange` does the same, but compiles all that it calls three times over.
    """
    signature = function.get_call_type(typing, (types.intp, types.intp, *args), {})

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        threads, parts = cgutils.unpack_tuple(builder, values[1])
        shared = cgutils.make_anonymous_struct(builder, [cgutils.false_byte, parts, values[2]])
        slot = cgutils.alloca_once_value(builder, shared)
        task = _emit_task(context, builder.module, function, signature, args, slot.type)
        # The pool cuts up arrays. Given one at address 0, of bytes, it tells a task its first part.
        array, length, step = (
            cgutils.alloca_once_value(builder, x) for x in (_POINTER(None), parts, _SIZE(1))
        )
        pointers = [builder.bitcast(x, _POINTER) for x in (task, array, length, step, slot)]
        kind = ir.FunctionType(ir.VoidType(), [_POINTER] * 5 + [_SIZE] * 3)
        pool = cgutils.get_or_insert_function(builder.module, kind, "numba_parallel_for")
        builder.call(pool, [*pointers, _SIZE(0), _SIZE(1), threads])
        with builder.if_then(
            cgutils.is_true(builder, builder.extract_value(builder.load(slot), 0))
        ):
            context.call_conv.return_user_exc(builder, RuntimeError, ("out of memory",))

    return types.void(function, division, args), generate


def _emit_task(
    context: Any, module: Any, function: Any, signature: Any, args: Any, slot: Any
) -> Any:
    """Runs some parts. It reads (has failed, parts, args) from its last argument."""
    compiled = function.dispatcher.overloads[signature.args]
    context.add_linking_libs([compiled.library])
    kind = ir.FunctionType(
        ir.VoidType(), [_POINTER.as_pointer(), _SIZE.as_pointer(), _POINTER, slot]
    )
    task = ir.Function(module, kind, module.get_unique_name("task"))
    task.linkage, builder = "internal", ir.IRBuilder(task.append_basic_block())
    first = builder.ptrtoint(builder.load(task.args[0]), _SIZE)
    _, parts, packed = cgutils.unpack_tuple(builder, builder.load(task.args[3]), 3)
    given = zip(
        cgutils.unpack_tuple(builder, packed, len(args)), args, signature.args[2:], strict=True
    )
    values = [context.cast(builder, *each) for each in given]
    with cgutils.for_range(builder, builder.load(task.args[1])) as loop:
        status, _ = context.call_internal_no_propagate(
            builder, compiled.fndesc, signature, [builder.add(first, loop.index), parts, *values]
        )
        with builder.if_then(status.is_error):
            builder.store(cgutils.true_byte, cgutils.gep_inbounds(builder, task.args[3], 0, 0))
    builder.ret_void()
    return task
