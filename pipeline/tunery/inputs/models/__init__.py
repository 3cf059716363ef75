"""Models as inputs: PyTorch modules, exported programs and ONNX files. None needs a GPU or its weights."""
