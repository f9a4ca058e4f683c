"""Ops whose results are as long as their data make them."""

import numpy as np

from operators.case import Fixed, bools, cases, fixed, floats, integers, rows


def detections(classes: int, count: int, least_score: float) -> list[np.ndarray | Fixed]:
    """Boxes in an image of 640 by 640 with mostly low scores, of which each class keeps up to 100."""
    corners = floats(1, count, 2, low=0, high=560)
    boxes = np.concatenate([corners, corners + floats(1, count, 2, low=20, high=80)], axis=2)
    scores = floats(1, classes, count, low=0) ** 16
    return [boxes, scores, fixed([100]), fixed([0.5], np.float32), fixed([least_score], np.float32)]


CASES = [
    *cases("NonZero", lambda n: [rows(n) > 0]),
    *cases("NonZero: 1 in 100", lambda n: [rows(n) > 0.98]),
    *cases("Compress", lambda n: [rows(n), bools(256 * n * 768)]),
    *cases("Compress: rows", lambda n: [rows(n), bools(256 * n)], axis=0),
    *cases("Unique", lambda n: [integers(5000 * n, 20_000 * n)], outputs=4),
    *cases("Unique: 100 values", lambda n: [integers(100, 20_000 * n)], outputs=4),
    *cases("Unique: rows", lambda n: [integers(10, 2000 * n, 3)], outputs=4, axis=0),
    *cases("NonMaxSuppression", lambda n: detections(1, 2000 * n, 0.001)),
    *cases("NonMaxSuppression: 80 classes", lambda n: detections(80, 800 * n, 0.5)),
]
