import numpy as np
import oracles
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import solve_discrete_lyapunov

from ldt_ppl.kernels import spectrum
from ldt_ppl.kernels.dynamics import Dynamics


def stable(seed, n):
    rng = np.random.default_rng(seed)
    dynamics = Dynamics(*oracles.random_dynamics(rng, 1, n))
    spread = solve_discrete_lyapunov(dynamics.transition[0], dynamics.state_cov[0])
    return dynamics, spread[None], oracles.random_cov(rng, n)[None]


def test_power_is_the_fourier_transform_of_the_autocovariance():
    (dynamics, spread, gram), frequencies = stable(0, 3), np.arange(512) / 512
    lagged = [np.linalg.matrix_power(dynamics.transition, lag) @ spread for lag in range(4)]
    found = np.fft.ifft(spectrum.power(dynamics, gram, frequencies)[0])[:4]
    np.testing.assert_allclose(found, [np.vdot(gram, cov) for cov in lagged], atol=1e-6)


@settings(max_examples=25)
@given(seed=st.integers(0, 1000), n=st.integers(1, 5), gain=st.floats(0, 5))
def test_stationary_keeps_any_spread_and_leaves_stationary_dynamics_alone(seed, n, gain):
    dynamics, own, other = stable(seed, n)
    np.testing.assert_allclose(
        spectrum.stationary(dynamics, own).transition, dynamics.transition, atol=1e-9
    )
    a, q, _, _ = spectrum.stationary(
        Dynamics(gain * dynamics.transition, *dynamics.arrays()[1:]), other
    ).arrays()
    np.testing.assert_allclose(a @ other @ a.mT + q, other, atol=1e-9)
