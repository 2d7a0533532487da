"""Convolution, its two gradients, and max pooling, on channels-last arrays.

| File | Job |
|---|---|
| `launchers` | Picks a method, and turns the input's gradient into convolutions of stride 1 |
| `axes` | How windows lie along one axis |
| `direct`, `windows` | A matrix product whose left operand is read in place, through offsets |
| `winograd`, `winograd_gradient`, `transforms` | 3 by 3 windows in 16 multiplications for 36 |
| `depthwise`, `strips`, `pooling`, `sliding` | Windows over each channel alone, in vectors |
"""
