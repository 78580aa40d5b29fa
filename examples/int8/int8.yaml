source: onnx:resnet18-int8.onnx  # what quantise.py writes
twin: float.yaml                 # lends its gradients, its classes and its crop
preprocess:                      # the graph expects its input normalised
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
