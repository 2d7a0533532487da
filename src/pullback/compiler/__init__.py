"""From a graph to a plan of native kernels. Nothing here knows a Python function or the tape."""
