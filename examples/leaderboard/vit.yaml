source: transformers:google/vit-base-patch16-224
about: {family: ViT, parameters: 86567656, flops: 17563828224, size: 224}
