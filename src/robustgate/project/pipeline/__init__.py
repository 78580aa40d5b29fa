"""The stages that `dvc.yaml` runs."""
