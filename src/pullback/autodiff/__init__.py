"""One reverse sweep, and the ways of differentiating that stand on it."""
