"""Rows of a table, with a gradient that is the same in every run."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hyper_mt.ops.gradients import is_transformed
from hyper_mt.ops.stacks import IS_STACKED


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """table[index]."""
    if torch.compiler.is_compiling() or is_transformed(table):
        rows = table.index_select(0, index.flatten())
    elif IS_STACKED.get() and table.dim() == 3:
        entries, height, width = table.shape
        own = index.view(entries, -1) + height * torch.arange(entries)[:, None]
        return _OfStack.apply(table, own).view(*index.shape, width)
    elif table.is_cpu:
        rows = table.index_select(0, index.flatten())
    else:
        rows = _InFixedOrder.apply(table.reshape(len(table), -1), index)
    return rows.view(*index.shape, *table.shape[1:])


def add_by_index(table: Tensor, index: Tensor, rows: Tensor) -> None:
    """table[index] += rows, where an index may repeat."""
    if rows.is_cpu:
        table.index_add_(0, index.flatten(), rows.flatten(0, -2))
    else:
        table += _sum_by_index(rows, index, len(table))


def _sum_by_index(rows: Tensor, index: Tensor, height: int) -> Tensor:
    """Row i is the sum of the rows whose index is i. A GPU would add them in any order."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("error")
    try:
        return torch.ops.aten.embedding_dense_backward(rows, index, height, -1, False)
    finally:
        torch.set_deterministic_debug_mode(mode)


class _InFixedOrder(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, index: Tensor) -> Tensor:
        ctx.save_for_backward(index)
        ctx.height = len(table)
        return functional.embedding(index, table)

    @staticmethod
    def backward(ctx: Any, d_rows: Tensor) -> tuple[Tensor, None]:
        return _sum_by_index(d_rows, ctx.saved_tensors[0], ctx.height), None


class _OfStack(torch.autograd.Function):
    """Its gradient is sparse, and so is cheap to add to the output layer's."""

    @staticmethod
    def forward(ctx: Any, stack: Tensor, index: Tensor) -> Tensor:
        ctx.index, ctx.shape = index.flatten(), stack.shape
        return stack.flatten(0, 1).index_select(0, ctx.index)

    @staticmethod
    def backward(ctx: Any, d_rows: Tensor) -> tuple[Tensor, None]:
        places = torch.stack([ctx.index // ctx.shape[1], ctx.index % ctx.shape[1]])
        return torch.sparse_coo_tensor(places, d_rows, ctx.shape, check_invariants=False), None
