"""Writing ONNX. Graphs are decomposed into the operations that it has, and then translated."""
