"""Prints the relative L2 error of each .npy file after the first, against the first."""

import sys

import numpy as np

if __name__ == "__main__":
    expected, *others = (np.load(path).astype(np.float64) for path in sys.argv[1:])
    print(*(np.linalg.norm(other - expected) / np.linalg.norm(expected) for other in others))
