"""Other frameworks' models as pipelines, and compiled pipelines as their functions: `jax`, `onnx` and `torch`."""
