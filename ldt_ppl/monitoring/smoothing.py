"""Pool each pixel's evidence with its neighbours', under a Potts prior in space and time.

Minimising ½ Σ (u − evidence)² + Σ coupling·|u_i − u_j| solves the two-label Potts problem at every
threshold at once: u > c marks the likeliest foreground when each foreground pixel costs c nats.
So a region stands out only if its evidence pays for its outline.
"""

import cv2
import numpy as np

from ldt_ppl.runtime.compiling import kernel

COUPLING = 3.0  # nats for each pixel of outline
AT_EDGES = 0.1  # the share of that cost along an edge far sharper than the scene's own
IN_TIME = 0.4  # nats between a label and its neighbours in an adjacent frame
STEPS = 10


@kernel(fastmath=True, error_model="numpy")
def couplings(change: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Down and right, from a frame's (channel, row, col) change and the scene's usual edges."""
    channels, rows, cols = change.shape
    down, right = np.zeros((rows - 1, cols), np.float32), np.zeros((rows, cols - 1), np.float32)
    least, rest = np.float32(COUPLING * AT_EDGES), np.float32(COUPLING * (1 - AT_EDGES))
    for out, r, c in ((down, 1, 0), (right, 0, 1)):
        for row in range(len(out)):
            jump, usual = out[row], edges[row + r, c:]
            for d in range(channels):
                here, there = change[d, row], change[d, row + r, c:]
                for i in range(len(jump)):
                    jump[i] += (there[i] - here[i]) * (there[i] - here[i])
            for i in range(len(jump)):
                jump[i] = least + rest * usual[i] * usual[i] / (usual[i] * usual[i] + jump[i])
    return down, right


def pull(odds: np.ndarray) -> np.ndarray:
    """What a frame's labels add to the log odds of an adjacent frame's, as a mean field."""
    return IN_TIME * cv2.blur(odds.clip(-1, 1), (5, 5))


@kernel(fastmath=True)
def total_variation(
    f: np.ndarray, down: np.ndarray, right: np.ndarray, steps: int = STEPS
) -> np.ndarray:
    """Denoise `f` under a weighted total variation, by primal-dual steps.

    The steps shrink as the problem's strong convexity allows. `down` is (row - 1, col) and `right`
    is (row, col - 1).
    """
    rows, cols = f.shape
    u, ahead = f.copy(), f.copy()
    p = np.zeros((rows + 1, cols), np.float32)  # the flow across each edge; 0 out of the frame
    q = np.zeros((rows, cols + 1), np.float32)
    size = 1.0
    for _ in range(steps):
        tau, sigma = np.float32(size), np.float32(1 / (8 * size))
        theta, keep = np.float32(1 / np.sqrt(1 + size)), np.float32(1 / (1 + size))
        for i in range(rows - 1):
            for j in range(cols):
                flow = p[i + 1, j] + sigma * (ahead[i + 1, j] - ahead[i, j])
                p[i + 1, j] = min(max(flow, -down[i, j]), down[i, j])
        for i in range(rows):
            for j in range(cols - 1):
                flow = q[i, j + 1] + sigma * (ahead[i, j + 1] - ahead[i, j])
                q[i, j + 1] = min(max(flow, -right[i, j]), right[i, j])
            for j in range(cols):
                inflow = p[i + 1, j] - p[i, j] + q[i, j + 1] - q[i, j]
                new = keep * (u[i, j] + tau * (f[i, j] + inflow))
                ahead[i, j] = new + theta * (new - u[i, j])
                u[i, j] = new
        size /= np.sqrt(1 + size)
    return u
