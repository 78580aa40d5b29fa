"""Models: from a card to a checkpoint, an ONNX file and a runtime that scores it."""
