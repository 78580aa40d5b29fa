"""Weight-sharing supernets, in the manner of BigNAS: training one, and measuring its networks.

A supernet is the largest network of its space. Each smaller one uses a part of its tensors.
"""
