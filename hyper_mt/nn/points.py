"""A layer's table of points, which must stay a `ManifoldParameter`, and on its manifold."""

import contextlib
from collections.abc import Iterator
from typing import Any

import geoopt
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from hyper_mt.geometry.lorentz import drift, random_points
from hyper_mt.geometry.manifold import Hyperboloid, hyperboloid
from hyper_mt.ops.gradients import is_transformed

# Of x₀. Rounding makes a thousandth of this, and a step of AdamW at its default rate about this.
MAX_DRIFT = 5e-4
# The table is looked at after each of its first changes, and then after one in so many.
FIRST_CHECKS, CHECK_EVERY = 8, 64


def word_table(
    vocab_size: int, dim: int, max_radius: float, curvature: float
) -> geoopt.ManifoldParameter:
    """Random points, which a Riemannian optimizer keeps within `max_radius` of the origin."""
    manifold = hyperboloid(max_radius, curvature)
    return geoopt.ManifoldParameter(
        manifold.projx(random_points(vocab_size, dim)), manifold=manifold
    )


class LayerWithPoints(nn.Module):
    """Has `points`, and calls `check_points` in its `forward`."""

    def __init__(self, points: geoopt.ManifoldParameter) -> None:
        super().__init__()
        self.points = points
        self._begin_watching()

    def check_points(self) -> None:
        if not torch.compiler.is_compiling():
            self._watch(self.points)

    def _begin_watching(self) -> None:
        self._watch = _Watch()
        # A compiled `forward` checks nothing, but its gradient still arrives.
        if self.points.requires_grad and not self.points._post_accumulate_grad_hooks:
            self.points.register_post_accumulate_grad_hook(self._watch)
        for hook in (self.points._post_accumulate_grad_hooks or {}).values():
            if isinstance(hook, _Watch):
                hook.forget()

    @contextlib.contextmanager
    def _keeping_manifold(self) -> Iterator[None]:
        """torch may put a plain parameter in the table's place. Layers that shared it still do."""
        old: Any = self.points
        yield
        if self.points is not old and hasattr(old, "manifold"):
            new, successor = self.points.detach(), getattr(old, "successor", None)
            if successor is None or successor.device != new.device:
                old.successor = geoopt.ManifoldParameter(
                    new, manifold=old.manifold, requires_grad=old.requires_grad
                )
            old.successor.data = new
            self.points = old.successor
        self._begin_watching()

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        with self._keeping_manifold():
            super()._load_from_state_dict(*args, **kwargs)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        with self._keeping_manifold():
            return super()._apply(*args, **kwargs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._begin_watching()


class _Watch:
    """Raises when points that were on their manifold have left it."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._version, self._changes, self._was_on = -1, 0, False

    def __call__(self, points: Tensor) -> None:
        manifold = getattr(points, "manifold", None)
        if not isinstance(manifold, Hyperboloid) or not _can_be_read(points):
            return
        if points._version != self._version:
            self._version, self._changes = points._version, self._changes + 1
            if self._changes <= FIRST_CHECKS or self._changes % CHECK_EVERY == 0:
                self._check(points.detach(), manifold)

    def _check(self, points: Tensor, manifold: Hyperboloid) -> None:
        tolerance = max(MAX_DRIFT, 8 * torch.finfo(points.dtype).eps)
        is_off = (drift(points, manifold.c) > tolerance * points[..., 0].abs()).any().item()
        if is_off and self._was_on:
            raise RuntimeError(
                "a layer's points have left the manifold, as they do under an optimizer that is "
                "not Riemannian, such as AdamW: use hyper_mt.RiemannianAdam, which is AdamW for "
                "all other parameters. If you set the points yourself, pass them through "
                "points.manifold.projx"
            )
        self._was_on = not is_off


def _can_be_read(points: Tensor) -> bool:
    is_capturing = points.is_cuda and torch.cuda.is_current_stream_capturing()
    is_traced = is_transformed(points) or is_in_torch_dispatch_mode()
    return not (is_capturing or is_traced or points.is_inference())
