format_version: 1
name: classifier  # the registered model in MLflow
source: timm:resnet18.a1_in1k
sha256: 80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612
