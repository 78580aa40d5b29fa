model: registry/resnet50.yaml     # the candidate: a card, or a source such as timm:resnet50
baseline: registry/resnet18.yaml  # what it would replace: the same, shipped, champion or git:REF
data: sample                      # or a folder with a subfolder of photos for each class
images: all                       # or the size of a seeded subset
suite: smoke                      # smoke, pr, full, or a suite file
policy: gates/sample.yaml
device: auto                      # auto, cpu or cuda
seed: 0
