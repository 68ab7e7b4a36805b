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
def couplings(change: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """(2, row, col): to the pixels below and to the right, and 0 where there is none.

    They come from a frame's (channel, row, col) change and the scene's usual edges.
    """
    channels, rows, cols = change.shape
    out, flat = np.zeros((2, rows * cols), np.float32), change.reshape(channels, -1)
    least, rest = np.float32(COUPLING * AT_EDGES), np.float32(COUPLING * (1 - AT_EDGES))
    for axis, step in enumerate((cols, 1)):
        jump, usual = out[axis], edges.reshape(-1)[step:]
        for d in range(channels):
            here, there = flat[d], flat[d, step:]
            for i in range(len(usual)):
                jump[i] += (there[i] - here[i]) * (there[i] - here[i])
        for i in range(len(usual)):
            jump[i] = least + rest * usual[i] * usual[i] / (usual[i] * usual[i] + jump[i])
    for row in range(rows):
        out[1, row * cols + cols - 1] = 0
    return out.reshape(2, rows, cols)


def pull(odds: np.ndarray) -> np.ndarray:
    """What a frame's labels add to the log odds of an adjacent frame's, as a mean field."""
    return IN_TIME * cv2.blur(odds.clip(-1, 1), (5, 5))


@kernel(fastmath=True)
def total_variation(evidence: np.ndarray, weights: np.ndarray, steps: int = STEPS) -> np.ndarray:
    """Denoise (row, col) `evidence` under a total variation with `weights` as from `couplings`.

    The primal-dual steps shrink as the problem's strong convexity allows. The rows are laid end to
    end, since one long loop is quicker than many short ones.
    """
    f, cols, n = evidence.reshape(-1), evidence.shape[1], evidence.size
    u, ahead = f.copy(), np.zeros(n + cols, np.float32)
    for i in range(n):
        ahead[i] = f[i]
    # The flows across each pixel's four sides; 0 out of the frame.
    top, left = np.zeros(n + cols, np.float32), np.zeros(n + 1, np.float32)
    bottom, right, size = top[cols:], left[1:], 1.0
    for _ in range(steps):
        tau, sigma = np.float32(size), np.float32(1 / (8 * size))
        theta, keep = np.float32(1 / np.sqrt(1 + size)), np.float32(1 / (1 + size))
        for axis, flow in enumerate((bottom, right)):
            beyond, most = ahead[1 if axis else cols :], weights[axis].reshape(-1)
            for i in range(n):
                flow[i] = min(max(flow[i] + sigma * (beyond[i] - ahead[i]), -most[i]), most[i])
        for i in range(n):
            new = keep * (u[i] + tau * (f[i] + bottom[i] - top[i] + right[i] - left[i]))
            ahead[i] = new + theta * (new - u[i])
            u[i] = new
        size /= np.sqrt(1 + size)
    return u.reshape(evidence.shape)
