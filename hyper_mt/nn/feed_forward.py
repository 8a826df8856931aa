"""The feed-forward block."""

from collections.abc import Callable

from torch import Tensor, nn

from hyper_mt.nn.linear import LorentzLinear


class FeedForward(nn.Module):
    """lift(A_down(relu(lift(A_up(x)))) + x). `LorentzLinear` explains the last two options."""

    def __init__(
        self,
        dim: int,
        hidden_dim: int,
        dropout: float = 0.0,
        *,
        activation: Callable[[Tensor], Tensor] | None = None,
        space_only: bool = False,
        init_gain: float = 1.0,
    ) -> None:
        super().__init__()
        self.up = LorentzLinear(
            dim, hidden_dim, dropout, space_only=space_only, init_gain=init_gain
        )
        self.activation = activation or nn.ReLU()
        self.down = LorentzLinear(
            hidden_dim, dim, dropout, space_only=space_only, init_gain=init_gain
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.activation(self.up(x)), residual=x)
