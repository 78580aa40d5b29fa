"""The arrays that pass between layers."""

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]  # one RGB image, HWC
Batch = NDArray[np.float32]  # RGB images in [0, 1], NCHW: what a classifier takes
Logits = NDArray[np.float32]  # images by classes

Background = tuple[int, ...]  # red, green and blue; empty to drop the alpha channel
WHITE = (255, 255, 255)
