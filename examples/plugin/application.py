"""An application that uses Blocky: three steps of a two-layer network."""

import blocky
import numpy as np

inputs = np.ones((256, 32), np.float32)
first_weights = np.ones((32, 64), np.float32)
second_weights = np.ones((64, 16), np.float32)
for _ in range(3):
    hidden = blocky.matmul(inputs, first_weights)
    outputs = blocky.matmul(hidden, second_weights)
print(outputs.sum())
