"""The evidence that a place which always shows some detail is covered by something plain.

Detail is measured on three grids, each half the last, so a large cover shows even on calm water.
"""

import cv2
import numpy as np

from ldt_ppl.monitoring.images import halved

WINDOW = np.ones((7, 7), np.uint8)
FLATTER = 3.5  # how many times less detail than ever before a place has, at even odds


def detail(grey: np.ndarray) -> list[np.ndarray]:
    """On each grid, the range of values in the flattest window that holds each point."""
    found, reach = [], len(WINDOW) // 2
    for _ in range(3):
        ranges = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, WINDOW)
        # A window that the frame's edge cuts short doesn't count.
        ranges[:reach] = ranges[-reach:] = ranges[:, :reach] = ranges[:, -reach:] = 1e5
        found.append(cv2.erode(ranges, WINDOW))
        grey = halved(grey)
    return found


def least_detail(greys: np.ndarray, lively: np.ndarray) -> list[np.ndarray]:
    """On each grid, the least detail that any of some finite (time, row, col) frames shows.

    A `lively` pixel may come to show what any other has shown nearby.
    """
    found = []
    for grid, each in enumerate(zip(*map(detail, greys), strict=True)):
        least, own, side = np.min(each, axis=0), lively[:: 2**grid, :: 2**grid], 1 + (40 >> grid)
        nearby = cv2.erode(np.where(own, least, 1e5), np.ones((side, side), np.uint8))
        found.append(np.where(own, nearby, least))
    return found


def odds(grey: np.ndarray, least: list[np.ndarray], floor: float) -> np.ndarray:
    """(row, col) odds, which rise with the fourth power of the loss of detail."""
    ratio = np.zeros((1, 1), np.float32)
    for now, usual in zip(detail(grey)[::-1], least[::-1], strict=True):
        ratio = np.maximum(usual / (now + floor), cv2.resize(ratio, now.shape[::-1]))
    return np.square(np.square(ratio / FLATTER))
