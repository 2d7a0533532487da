"""From a function's source to the code that calls `runtime` at each step. It sees no tensor."""
