"""The numbers that fit a matrix product to a processor."""

from typing import NamedTuple

from pullback.backends.cpu.kernels.gemm.tile import Tile


class Tuning(NamedTuple):
    tiles: tuple[Tile, ...]
    """The register tiles to choose from. The first is the fastest where sizes are large."""
    small_tile: Tile
    """Takes the first tile's place in small products, for which it compiles faster."""
    depth_bytes: int
    """The length of a row of the left block: a tile's rows of it stay in the first cache."""
    right_bytes: int
    """The size of the packed right block: about half of the second cache."""
    far_bytes: int
    """A left operand whose steps along the depth are this long is packed: such steps crowd into
    few sets of the caches, and are not prefetched. Wide tiles bear longer ones."""
    narrow_vectors: int
    """A right operand this narrow can be read through a mask. It is 0 where masks are slow."""
    dot_share: float
    """Dot products beat a tile of one vector, of which the columns fill at most this share. That
    tile loads an element for each multiplication, and the widest loads run at half the rate."""
    fewest_streams: int = 32
    """How many rows of a large right operand are read side by side, at least, if it is not packed.
    More keep a tile's sums in registers for longer, but only so many streams are prefetched."""
    turned_depth_bytes: int = 2048
    """`depth_bytes` for a transposed left operand that is packed. Shallow right blocks are wide, so
    it is packed less often, and a whole group of its rows stays near."""


_SIXTEEN_REGISTERS = (Tile(6, 2), Tile(4, 2), Tile(4, 3), Tile(8, 1), Tile(2, 4), Tile(1, 8))
_THIRTY_TWO_REGISTERS = (
    Tile(6, 4), Tile(4, 4), Tile(5, 5), Tile(8, 3), Tile(8, 2), Tile(8, 1), Tile(2, 4), Tile(1, 8),
)  # fmt: skip

TUNINGS = {
    "avx512": Tuning(
        _THIRTY_TWO_REGISTERS, Tile(4, 4), depth_bytes=4096,
        right_bytes=512 << 10, far_bytes=2048, narrow_vectors=5, dot_share=1,
    ),
    "avx2": Tuning(
        _SIXTEEN_REGISTERS, Tile(6, 2), depth_bytes=4096,
        right_bytes=256 << 10, far_bytes=256, narrow_vectors=3, dot_share=0.75, fewest_streams=8,
        turned_depth_bytes=512,
    ),
    "neon": Tuning(
        _THIRTY_TWO_REGISTERS, Tile(4, 4), depth_bytes=4096,
        right_bytes=256 << 10, far_bytes=256, narrow_vectors=0, dot_share=0.75,
    ),
}  # fmt: skip

FIRST_CACHE_BYTES = 32 << 10
"""Every supported processor has at least this much first-level cache for data."""
