"""Model versions and their evidence, in MLflow. No other package imports MLflow."""
