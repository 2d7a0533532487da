"""The layouts that attention's primitives and their kernels agree on.

Queries, keys and values are `[batch, heads, time, width]` with any strides. The output and all
gradients are `[batch, time, heads, width]`, the order in which a model joins and splits its heads.

The forward kernels also give the *statistics*, `[2, batch, heads, queries]`: for each query its
greatest score, and the reciprocal of the sum of its exponentials. They stay apart because a huge
score, as from a float mask, would swallow the logarithm of the sum.
"""

SWAP_TIME_AND_HEADS = (0, 2, 1, 3)
