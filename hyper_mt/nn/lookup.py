"""Rows of a table, with a gradient that is the same in every run."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """table[index]."""
    if table.is_cpu:
        rows = table.index_select(0, index.flatten())
    else:
        rows = _InFixedOrder.apply(table.reshape(len(table), -1), index)
    return rows.view(*index.shape, *table.shape[1:])


class _InFixedOrder(torch.autograd.Function):
    """`embedding`, which on a GPU would add a much repeated row's gradients in any order."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, index: Tensor) -> Tensor:
        ctx.save_for_backward(index)
        ctx.height = len(table)
        return functional.embedding(index, table)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_rows: Tensor) -> tuple[Tensor, None]:
        (index,), mode = ctx.saved_tensors, torch.get_deterministic_debug_mode()
        torch.set_deterministic_debug_mode("error")
        try:
            d_table = torch.ops.aten.embedding_dense_backward(d_rows, index, ctx.height, -1, False)
        finally:
            torch.set_deterministic_debug_mode(mode)
        return d_table, None
