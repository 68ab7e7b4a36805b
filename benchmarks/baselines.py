"""Two standard ways to segment a dynamic texture. Both end in k-means on per-pixel features."""

import numpy as np
from scipy import ndimage
from scipy.cluster.vq import kmeans, vq

BLUR = 3.0  # pixels


def _cluster(features: np.ndarray, n_layers: int, seed: int) -> np.ndarray:
    blurred = ndimage.gaussian_filter(features, (BLUR, BLUR, 0))
    rows = blurred.reshape(-1, blurred.shape[-1])
    centres = kmeans(rows, n_layers, iter=5, rng=seed)[0]
    return vq(rows, centres)[0].reshape(blurred.shape[:2])


def _grey(video: np.ndarray) -> np.ndarray:
    return video.reshape(*video.shape[:3], -1).mean(axis=3)


def log_spectra(video: np.ndarray, n_layers: int, seed: int) -> np.ndarray:
    """Each pixel's log power at every temporal frequency."""
    power = np.abs(np.fft.rfft(_grey(video), axis=0)[1:]) ** 2
    return _cluster(np.moveaxis(np.log(power + 1e-6 * power.mean()), 0, -1), n_layers, seed)


def optical_flow(video: np.ndarray, n_layers: int, seed: int) -> np.ndarray:
    """The mean and the standard deviation over time of scikit-image's Lucas-Kanade flow."""
    from skimage.registration import optical_flow_ilk

    grey = _grey(video)
    grey = (grey - grey.min()) / np.ptp(grey)
    pairs = zip(grey[:-1], grey[1:], strict=True)
    flow = np.array([optical_flow_ilk(a, b, radius=4, num_warp=3) for a, b in pairs])
    features = np.concatenate([flow.mean(axis=0), flow.std(axis=0)])
    return _cluster(np.moveaxis(features, 0, -1), n_layers, seed)
