format_version: 1
name: classifier  # the registered model in MLflow
source: timm:resnet50.a1_in1k
sha256: 773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb
