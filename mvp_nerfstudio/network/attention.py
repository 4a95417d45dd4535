"""The transformer block, with frame, group or global attention."""

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

from mvp_nerfstudio.network import fast_cpu
from mvp_nerfstudio.network.config import HEAD_WIDTH
from mvp_nerfstudio.network.positions import Encoding

Tokens = Float[Tensor, "view token width"]


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.to_qkv = nn.Linear(width, 3 * width, bias=False)
        self.c_proj = nn.Linear(width, width, bias=False)
        self.q_norm = nn.RMSNorm(HEAD_WIDTH, eps=1e-5)
        self.k_norm = nn.RMSNorm(HEAD_WIDTH, eps=1e-5)

    def forward(self, x: Tokens, encoding: Encoding, span: int) -> Tokens:
        """Attend within each run of `span` consecutive views."""
        q, k, v = rearrange(self.to_qkv(x), "view token (qkv head c) -> qkv view token head c", qkv=3, c=HEAD_WIDTH)
        heads = encoding.encode(self.q_norm(q.float()), self.k_norm(k.float()), v)
        whole = len(x) // span * span
        attended = []
        for views, size in ((slice(0, whole), span), (slice(whole, None), len(x) - whole)):
            if len(x[views]):
                runs = (
                    rearrange(each[views], "(run view) t head c -> run head (view t) c", view=size) for each in heads
                )
                queries, keys, values = (run.to(v.dtype) for run in runs)
                result = fast_cpu.attention(queries, keys, values)
                attended.append(rearrange(result, "run head (view t) c -> (run view) t head c", view=size))
        return self.c_proj(encoding.decode(torch.cat(attended)).flatten(2))


class MLP(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.c_fc = nn.Linear(width, 4 * width, bias=False)
        self.c_proj = nn.Linear(4 * width, width, bias=False)

    def forward(self, x: Tokens) -> Tokens:
        return self.c_proj(F.gelu(self.c_fc(x)))


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.ln1 = nn.LayerNorm(width, bias=False)
        self.attn = Attention(width)
        self.ln2 = nn.LayerNorm(width, bias=False)
        self.mlp = MLP(width)

    def forward(self, x: Tokens, encoding: Encoding, span: int) -> Tokens:
        x = x + self.attn(self.ln1(x), encoding, span)
        return x + self.mlp(self.ln2(x))
