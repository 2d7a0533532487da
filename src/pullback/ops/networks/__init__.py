"""The fused operations of neural networks."""
