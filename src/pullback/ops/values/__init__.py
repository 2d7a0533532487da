"""Making, converting, inspecting and printing tensors."""
