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
        self.to_qkv = nn.Linear(width, 3 * width, bias=False)
        self.c_proj = nn.Linear(width, width, bias=False)
        self.q_norm = nn.RMSNorm(HEAD_WIDTH, eps=NORM_EPS)
        self.k_norm = nn.RMSNorm(HEAD_WIDTH, eps=NORM_EPS)


class MLP(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.c_fc = nn.Linear(width, 4 * width, bias=False)
        self.c_proj = nn.Linear(4 * width, width, bias=False)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.ln1 = nn.LayerNorm(width, bias=False)
        self.attn = Attention(width)
        self.ln2 = nn.LayerNorm(width, bias=False)
        self.mlp = MLP(width)

    def forward(self, x: Tokens, encoding: Encoding | None, span: int, ops: Ops) -> Tokens:
        """Attend within each run of `span` consecutive views. Without gradients, `x` may be overwritten."""
        attn, mlp = self.attn, self.mlp
        attended = ops.attend(
            ops.linear(ops.norm(x, self.ln1), attn.to_qkv.weight), attn.q_norm, attn.k_norm, encoding, span
        )

        def finish(x: Tokens, views: slice) -> Tokens:
            x = ops.linear(attended[views], attn.c_proj.weight, onto=x)
            return ops.linear(ops.linear(ops.norm(x, self.ln2), mlp.c_fc.weight, gelu=True), mlp.c_proj.weight, onto=x)

        return ops.rewrite(x, finish)
