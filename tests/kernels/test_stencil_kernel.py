import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_cases import any_case, assert_close, seeded

from ldt_ppl.models.local import gaps, stencil
from ldt_ppl.video.grid import STENCIL


@seeded
@given(
    st.tuples(st.sampled_from([1, 4, 13, 26]), st.sampled_from([2, 6, 8]), st.integers(1, 3)),
    st.lists(st.sampled_from([1, 2, 3, 13, 16, 35]), min_size=1, max_size=3),
)
def test_the_filter_subtracts_shifted_copies_of_each_clip(shape, lengths):
    rng, edges = np.random.default_rng(0), np.cumsum([0, *lengths])
    u, terms = rng.normal(size=(*shape, edges[-1])), rng.normal(size=(3, shape[2], len(STENCIL)))
    layers = rng.integers(-1, 3, (2, *shape[:2])).astype(np.int8)
    expected = []
    for clip in np.split(u, edges[1:-1], axis=-1):
        padded, errors = np.pad(clip, [(8, 8), (8, 8), (0, 0), (2, 0)]), np.stack([clip, clip])
        for k, (lag, down, right) in enumerate(STENCIL):
            shifted = np.roll(padded, (-down, -right, lag), (0, 1, 3))[8:-8, 8:-8, :, 2:]
            errors -= terms[layers][..., k, None] * shifted
        expected.append(errors * (layers >= 0)[..., None, None])
    found = stencil.filtered(u, terms, edges, layers.reshape(2, -1))
    assert_close(found, np.concatenate(expected, axis=-1).reshape(found.shape))


@seeded
@given(any_case)
def test_gaps_are_bridged_by_straight_lines(case):
    holes, frames = gaps.Holes.of(case.series), np.arange(case.frames)
    expected = [
        np.interp(t, frames[case.series.seen[m]], case.y[case.series.seen[m], m])
        for m, t in zip(holes.series, holes.time, strict=True)
    ]
    assert_close(holes.bridged(case.series), expected)


@pytest.mark.parametrize("scale", [1.0, 1e-38, 1e38])
def test_a_large_video_is_filtered_well_within_the_floor_of_the_noise(monkeypatch, scale):
    rng = np.random.default_rng(0)
    u, terms = scale * rng.normal(size=(20, 18, 1, 9)), rng.normal(0, 0.3, (2, 1, 78))
    given = u, terms, np.array([0, 4, 9]), rng.integers(2, size=(1, 360))
    exact = stencil.filtered(*given)
    monkeypatch.setattr(stencil, "LARGE", 0)
    np.testing.assert_allclose(stencil.filtered(*given), exact, rtol=0, atol=1e-5 * scale)
