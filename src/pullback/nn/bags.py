"""Embeddings that are pooled over bags of ids."""

import pullback as pb
from pullback.core.devices import DeviceLike
from pullback.core.dtypes import DTypeLike
from pullback.core.tensor import Tensor, TensorLike
from pullback.nn.dense import Embedding
from pullback.ops.indexing.segments import segment_max
from pullback.ops.indexing.taking import as_indices, segment_sum
from pullback.ops.networks.fused import widened
from pullback.ops.operands import as_tensor
from pullback.ops.values.checks import checked
from pullback.ops.values.conversion import cast
from pullback.ops.values.creation import positions


class EmbeddingBag(Embedding):
    """The `"sum"`, `"mean"` or `"max"` of the rows in each bag. An empty bag gives zeros.

    A bag is a row of a matrix of ids, or the part of a vector from one of `offsets` to the next.
    The id `padding_idx` does not count.

    >>> pb.nn.EmbeddingBag(10, 4)(pb.tensor([1, 2, 9, 4]), pb.tensor([0, 1, 1])).shape
    (3, 4)
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        *,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise ValueError(f'EmbeddingBag: mode is "sum", "mean" or "max", got {mode!r}')
        super().__init__(num_embeddings, embedding_dim, padding_idx, device, dtype, sparse=sparse)
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(
        self,
        ids: TensorLike,
        offsets: TensorLike | None = None,
        per_sample_weights: TensorLike | None = None,
    ) -> Tensor:
        ids = as_indices("EmbeddingBag", ids, self.weight)
        bags, count = self._bags(ids, offsets)
        rows = widened(super().forward(ids))
        if per_sample_weights is not None:
            weights = as_tensor(per_sample_weights, ids.device)
            if self.mode != "sum" or weights.shape != ids.shape:
                raise ValueError(
                    f'EmbeddingBag: per_sample_weights needs the mode "sum" and the shape '
                    f"{ids.shape}, got {self.mode!r} and {weights.shape}"
                )
            rows = rows * weights[..., None]
        if self.padding_idx is not None:  # Padding goes into one more bag, which is dropped.
            bags = pb.where(ids == self.padding_idx, count, bags)
        pool = segment_max if self.mode == "max" else segment_sum
        pooled = pool(rows, bags, count + 1)[:count]
        if self.mode != "sum":
            sizes = segment_sum(pb.ones_like(bags), bags, count + 1)[:count, None]
            means = pooled / cast(pb.maximum(sizes, 1), pooled.dtype)
            pooled = means if self.mode == "mean" else pb.where(sizes == 0, 0, pooled)
        return cast(pooled, self.weight.dtype)

    def _bags(self, ids: Tensor, offsets: TensorLike | None) -> tuple[Tensor, int]:
        """The bag of each id, and the number of bags. Ids after a last offset are in none."""
        if ids.ndim != (2 if offsets is None else 1):
            raise ValueError(
                f"EmbeddingBag: needs a matrix of ids, or a vector and offsets, got {ids.shape} "
                + ("without offsets" if offsets is None else "with offsets")
            )
        if offsets is None:
            places = positions(ids.shape[0], ids.device)
            return pb.broadcast_to(places[:, None], ids.shape), ids.shape[0]
        starts = cast(as_indices("EmbeddingBag", offsets, ids), pb.int64)
        if starts.ndim != 1 or starts.shape[0] < 1:
            raise ValueError(f"EmbeddingBag: needs a vector of offsets, got shape {starts.shape}")
        is_in_order = (starts[0] == 0) & (starts[:-1] <= starts[1:]).all()
        message = "EmbeddingBag: offsets must rise from 0 to at most the number of ids"
        starts = checked(starts, is_in_order & (starts[-1] <= ids.shape[0]), message)
        beginning_here = segment_sum(pb.ones_like(starts), starts, ids.shape[0] + 1)
        bags = pb.cumulative_sum(beginning_here)[:-1] - 1
        return bags, starts.shape[0] - self.include_last_offset
