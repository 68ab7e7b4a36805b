"""Small operations on float32 images."""

import cv2
import numpy as np


def blurred(image: np.ndarray, sd: float) -> np.ndarray:
    """A Gaussian average of a finite (row, col[, entry]) image. A wide one uses a coarser grid."""
    image = np.asarray(image, np.float32)
    rows, cols = image.shape[:2]
    if sd < 3:
        return cv2.GaussianBlur(image, (0, 0), sd, borderType=cv2.BORDER_REFLECT)
    return cv2.resize(blurred(halved(image), sd / 2), (cols, rows))


def halved(image: np.ndarray) -> np.ndarray:
    """The mean of each 2 × 2 cell; about that, if a side is odd."""
    rows, cols = image.shape[:2]
    return cv2.resize(np.asarray(image, np.float32), (-(-cols // 2), -(-rows // 2)))


def grown(mask: np.ndarray, steps: int) -> np.ndarray:
    """A (row, col) `mask`, widened by `steps` pixels on every side."""
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * steps + 1,) * 2, np.uint8)).view(bool)


def moved(images: np.ndarray, down: int, right: int, fill: float) -> np.ndarray:
    """(…, row, col) images moved by whole pixels, with `fill` in what that uncovers."""
    if not (down or right):
        return images
    out = np.roll(images, (down, right), (-2, -1))
    out[..., slice(down) if down >= 0 else slice(down, None), :] = fill
    out[..., slice(right) if right >= 0 else slice(right, None)] = fill
    return out


def slopes(images: np.ndarray) -> np.ndarray:
    """Central differences down and across, on a new first axis; 0 at the edge."""
    out = np.zeros((2, *images.shape), np.float32)
    out[0, ..., 1:-1, :] = images[..., 2:, :] - images[..., :-2, :]
    out[1, ..., 1:-1] = images[..., 2:] - images[..., :-2]
    out /= 2
    return out
