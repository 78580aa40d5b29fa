"""The noises, as plain functions of pixels."""
