"""What joins the layers: the Python entry points and the DVC stages."""
