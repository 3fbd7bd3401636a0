"""Blocks that the models share. A mask (B, N) is true for real tiles, and None means all are."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

ATTENTION_HEADS = 4


class _ReluDropout(nn.Dropout):
    """On a CPU, one mask from 16-bit draws takes a third of the time of torch's two layers."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and input.is_cpu):
            return super().forward(input.relu_())
        words = torch.empty(input.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.uint16)[: input.numel()].view(input.shape).float()
        is_kept = draws.ge_(self.p * 2**16).mul_(input.detach()).gt_(0)
        return input * is_kept.mul_(1 / (1 - self.p))


def embedding(input_dim: int, z_dim: int, dropout_p: float, layers: int = 1) -> nn.Sequential:
    """Return the layers that take tile features to a model's own width."""
    stack = nn.Sequential()
    for width in [input_dim, *[z_dim] * (layers - 1)]:
        stack.extend([nn.Linear(width, z_dim), _ReluDropout(dropout_p)])
    return stack


def head_width(z_dim: int) -> int:
    """Round a width up so that attention heads divide it."""
    return -(-z_dim // ATTENTION_HEADS) * ATTENTION_HEADS


def pad_bags(bags: list[Tensor]) -> tuple[Tensor, Tensor | None]:
    """Stack bags to (B, N, D), with a mask that is true for real tiles, or None if all are."""
    if len(bags) == 1:
        return bags[0][None], None
    sizes = torch.tensor([len(bag) for bag in bags])
    mask = torch.arange(int(sizes.max())) < sizes[:, None]
    return pad_sequence(bags, batch_first=True), None if mask.all() else mask


def masked(values: Tensor, mask: Tensor | None, fill: float) -> Tensor:
    """Fill the padding of a (B, N, ...) tensor."""
    if mask is None:
        return values
    return values.masked_fill(~mask.view(*mask.shape, *[1] * (values.ndim - 2)), fill)


def masked_softmax(logits: Tensor, mask: Tensor | None) -> Tensor:
    """Normalise (B, N, ...) over the real tiles."""
    return masked(logits, mask, -torch.inf).softmax(1)


def masked_mean(values: Tensor, mask: Tensor | None) -> Tensor:
    """Average (B, N, D) over the real tiles."""
    if mask is None:
        return values.mean(1)
    return masked(values, mask, 0).sum(1) / mask.sum(1, keepdim=True)


def weighted_sum(attention: Tensor, values: Tensor) -> Tensor:
    """Pool (B, N, D) by (B, N) weights."""
    return (attention[:, None] @ values)[:, 0]


def split_heads(values: Tensor) -> Tensor:
    """Reshape (B, N, D) to (B, heads, N, D / heads)."""
    return values.unflatten(2, (ATTENTION_HEADS, -1)).transpose(1, 2)  # type: ignore[no-any-return]


def merge_heads(values: Tensor) -> Tensor:
    """Undo :func:`split_heads`."""
    return values.transpose(1, 2).flatten(2)


class GatedAttention(nn.Module):
    """Weights ``softmax(w · (tanh(V h) * sigmoid(U h)))``, of Ilse et al. (2018)."""

    def __init__(self, z_dim: int) -> None:
        super().__init__()
        hidden = max(1, z_dim // 2)
        self.gates = nn.Linear(z_dim, 2 * hidden)
        self.score = nn.Linear(hidden, 1, bias=False)

    def forward(self, tiles: Tensor, mask: Tensor | None) -> Tensor:
        value, gate = self.gates(tiles).chunk(2, dim=-1)
        return masked_softmax(self.score(value.tanh() * gate.sigmoid())[..., 0], mask)


class CrossAttention(nn.Module):
    """A few queries read all the tiles, at a cost that is linear in their number."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, ATTENTION_HEADS, batch_first=True)

    def forward(self, queries: Tensor, tiles: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the updated (B, Q, D) queries, and their mean (B, N) attention."""
        tiles, padding = self.norm(tiles), None if mask is None else ~mask
        read, attention = self.attention(self.norm(queries), tiles, tiles, key_padding_mask=padding)
        return queries + read, attention.mean(1)
