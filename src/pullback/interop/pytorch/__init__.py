"""PyTorch's models, run with our operations. No other package imports PyTorch, or this one.

`from_torch` and the backend of `torch.compile` each get a graph from PyTorch. `translation` turns
it into a list of calls to the rules in `operators`, which are ordinary functions of tensors.
"""
