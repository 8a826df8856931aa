"""Rows of a table, with a gradient that is the same in every run."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hyper_mt.ops.gradients import is_transformed


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """table[index]."""
    if table.is_cpu or torch.compiler.is_compiling() or is_transformed(table):
        rows = table.index_select(0, index.flatten())
    else:
        rows = _InFixedOrder.apply(table.reshape(len(table), -1), index)
    return rows.view(*index.shape, *table.shape[1:])


def sum_by_index(rows: Tensor, index: Tensor, height: int) -> Tensor:
    """Row i is the sum of the rows whose index is i. A GPU would add them in any order."""
    if rows.is_cpu:
        return rows.new_zeros(height, rows.shape[-1]).index_add_(
            0, index.flatten(), rows.flatten(0, -2)
        )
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
        return sum_by_index(d_rows, ctx.saved_tensors[0], ctx.height), None
