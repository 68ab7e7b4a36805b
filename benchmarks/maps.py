"""The maps of rhythm and flow, beside Fourier peaks and OpenCV's DIS.

    python benchmarks/maps.py [--textures DIR] [--river FILE]

DIR holds .npz files with a grey `video`, whose first frames are shifted. FILE holds a `video`, and
a measured `flow` at `points`. An error is a median over pixels, in which a NaN counts as 0.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from scipy import ndimage

import ldt_ppl as ldt

RATE, FRAMES, PADDED, SEEDS = 100, 200, 1600, 8
ROW, COL = np.indices((64, 64))
ACTIVE = ROW >= 32  # the other half stands still
HERTZ = {"gradient": 8 + 8 * COL / 63, "bent": 12 + 2 * np.sin(COL / 10) * np.cos(ROW / 14)}
HERTZ["wandering"] = HERTZ["gradient"]  # but the phase walks, by 0.1 radians a frame
SPEEDS = (0.25, 0.5, 1, 2, 4, 8)


def fourier_peaks(video: np.ndarray, side: int) -> np.ndarray:
    power = np.abs(np.fft.rfft(video - video.mean(axis=0), PADDED, axis=0)) ** 2
    power = np.log(ndimage.uniform_filter(power, (1, side, side)).clip(1e-30))
    at = power[1:-1].argmax(axis=0) + 1
    a, b, c = (power[at + step, ROW, COL] for step in (-1, 0, 1))
    return (at + (a - c) / (2 * (a - 2 * b + c))) / PADDED


def dis(video: np.ndarray) -> np.ndarray:
    if video.dtype != np.uint8:
        video = np.uint8(np.clip(128 + 30 * video / video.std(), 0, 255))
    method = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    flows = [method.calc(a, b, None) for a, b in zip(video, video[1:], strict=False)]
    return np.median(flows, axis=0)[..., ::-1]


def held(error: np.ndarray, sd: np.ndarray) -> float:
    return np.mean((np.abs(error) < 1.645 * sd)[np.isfinite(error)])


def miss(flow: np.ndarray, truth: np.ndarray) -> float:
    """As a share of the median speed."""
    errors = np.linalg.norm(np.nan_to_num(flow) - truth, axis=-1)
    return np.median(errors) / np.median(np.linalg.norm(truth, axis=-1))


def rhythms(rng: np.random.Generator) -> Iterator[dict]:
    cases = [(name, noise, 0) for name in ("gradient", "bent") for noise in (0.3, 3)] + [
        ("gradient", 1, 1.5)
    ]
    for name, noise, blur in [*cases, ("wandering", 0.3, 0)] * SEEDS:
        truth = HERTZ[name] / RATE
        kicks = ndimage.gaussian_filter(rng.normal(size=(FRAMES, *ROW.shape)), (0, 3, 3))
        phase = 0.3 * ROW + (name == "wandering") * 0.1 * kicks.cumsum(axis=0) / kicks.std()
        waves = np.cos(2 * np.pi * truth * np.arange(FRAMES)[:, None, None] + phase)
        grain = ndimage.gaussian_filter(rng.normal(size=waves.shape), (0, blur, blur))
        found = ldt.diagnostics.maps(video := waves * ACTIVE + noise * grain / grain.std())
        ours, sd = found["peak_frequency"].values, found["peak_frequency_sd"].values
        each = {"ours": ours, "pixel": fourier_peaks(video, 1), "5×5": fourier_peaks(video, 5)}
        yield {
            "scene": f"{name}, {'blurred ' * bool(blur)}noise of {noise}",
            **{k: RATE * np.median(abs(np.nan_to_num(x) - truth)[ACTIVE]) for k, x in each.items()},
            "held": held((ours - truth)[ACTIVE], sd[ACTIVE]),
            "false": np.isfinite(ours[~ACTIVE]).mean(),
        }


def noises(rng: np.random.Generator) -> Iterator[dict]:
    for blur in [(0, 0, 0), (1, 1, 1), (3, 2, 2), (6, 2, 2), (5, 5, 5)] * 3:
        video = ndimage.gaussian_filter(rng.normal(size=(160, 96, 96)), blur)[20:140]
        found = ldt.diagnostics.maps(video).notnull().mean()
        shares = {name: float(found[name]) for name in ("peak_frequency", "flow")}
        yield {"scene": f"noise blurred by {blur}"} | shares


def flows(rng: np.random.Generator) -> Iterator[dict]:
    def texture() -> np.ndarray:
        return 3.5 * ndimage.gaussian_filter(rng.normal(size=(128, 128)), 1, mode="wrap")

    place = ROW - 31.5 + 1j * (COL - 31.5)
    turn = 0.06j * np.exp(-(np.abs(place) ** 2) / 1800)
    for speed, noise, kept in [(0.3, 0.3, 1), (1.4, 1, 1), (7, 0.5, 0.9), (0, 0.3, 1)] * SEEDS:
        picture, frames = texture(), []
        truth = speed * np.exp(2j * np.pi * rng.random()) + (not speed) * turn * place
        for t in range(50):
            at = place * np.exp(-turn * t * (not speed)) + 64.5 + 64.5j
            frames.append(ndimage.map_coordinates(picture, [at.real, at.imag]))
            step = (truth.real[0, 0], truth.imag[0, 0]) if speed else 0
            moved = np.fft.ifft2(ndimage.fourier_shift(np.fft.fft2(picture), step)).real
            picture = kept * moved + (1 - kept**2) ** 0.5 * texture()
        video = frames + noise * rng.normal(size=np.shape(frames))
        found, truth = ldt.diagnostics.maps(video), np.dstack([truth.real, truth.imag])
        yield {
            "scene": f"{speed or 'swirl'}{', changing' * (kept < 1)}, noise of {noise}",
            "ours": miss(found["flow"].values, truth),
            "DIS": miss(dis(video), truth),
            "held": held(found["flow"].values - truth, found["flow_sd"].values),
        }


def shifted(folder: Path, rng: np.random.Generator) -> Iterator[dict]:
    """The middle of each picture is mirrored into a tile, so that every frame has texture."""
    for path in sorted(folder.glob("*.npz")):
        picture = np.load(path)["video"][0]
        top, left = np.subtract(picture.shape, 64) // 2
        waves = np.fft.fft2(np.pad(picture[top : top + 64, left : left + 64], (0, 64), "symmetric"))
        for speed in SPEEDS:
            angle = rng.uniform(0, 2 * np.pi)
            step = speed * np.array([np.sin(angle), np.cos(angle)])
            video = np.fft.ifft2([ndimage.fourier_shift(waves, step * t) for t in range(40)]).real
            video = np.uint8(
                np.rint(video[:, :64, :64] + rng.normal(size=(40, 64, 64))).clip(0, 255)
            )
            ours = ldt.diagnostics.maps(video)["flow"].values
            yield {"scene": speed, "ours": miss(ours, step), "DIS": miss(dis(video), step)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--textures", type=Path, metavar="DIR")
    parser.add_argument("--river", type=Path, metavar="FILE")
    args, rng = parser.parse_args(), np.random.default_rng(0)
    for rows in (rhythms(rng), noises(rng), flows(rng)):
        print(pd.DataFrame(rows).groupby("scene", sort=False).mean().round(4), end="\n\n")
    if args.textures:
        table = pd.DataFrame(shifted(args.textures, rng)).groupby("scene")
        print(table.agg(["median", "max", ("within 5%", lambda x: sum(x < 0.05))]).round(3))
    if args.river:
        case = np.load(args.river)
        at, video = tuple(case["points"].astype(int).T), case["video"]
        centred = np.uint8(np.clip(video - video.mean(axis=0) + 128, 0, 255))
        each = {"ours": ldt.diagnostics.maps(video)["flow"].values, "DIS": dis(video)}
        for name, flow in (each | {"DIS without the mean frame": dis(centred)}).items():
            print(f"River, {name}: {miss(flow[at], case['flow']):.3f}")


if __name__ == "__main__":
    main()
