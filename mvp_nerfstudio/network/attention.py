"""The transformer block, with frame, group or global attention."""

from jaxtyping import Float
from torch import Tensor, nn

from mvp_nerfstudio.network.config import HEAD_WIDTH, NORM_EPS
from mvp_nerfstudio.network.ops.plain import Ops
from mvp_nerfstudio.network.positions import Encoding

Tokens = Float[Tensor, "_view token width"]


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, bias=False)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.query_norm = nn.RMSNorm(HEAD_WIDTH, eps=NORM_EPS)
        self.key_norm = nn.RMSNorm(HEAD_WIDTH, eps=NORM_EPS)
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, x: Tokens, encoding: Encoding | None, span: int, ops: Ops) -> Tokens:
        """`x` plus its attention within each run of `span` consecutive views."""
        normed = ops.norm(x, self.norm)
        qkv = ops.linear(normed, self.qkv.weight)
        del normed  # Attention over all views is where memory peaks.
        attended = ops.attend(qkv, self.query_norm, self.key_norm, encoding, span)
        del qkv
        return ops.linear(attended, self.out.weight, onto=x)


class MLP(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, bias=False)
        self.widen = nn.Linear(width, 4 * width, bias=False)
        self.narrow = nn.Linear(4 * width, width, bias=False)

    def forward(self, x: Tokens, ops: Ops) -> Tokens:
        """`x` plus the MLP of it."""
        normed = ops.norm(x, self.norm)
        hidden = ops.linear(normed, self.widen.weight, gelu=True)
        return ops.linear(hidden, self.narrow.weight, onto=x)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = Attention(width)
        self.mlp = MLP(width)

    def forward(self, x: Tokens, encoding: Encoding | None, span: int, ops: Ops) -> Tokens:
        """Without gradients, `x` may be overwritten."""
        x = self.attention(x, encoding, span, ops)
        return ops.rewrite(x, lambda some_views, _: self.mlp(some_views, ops))
