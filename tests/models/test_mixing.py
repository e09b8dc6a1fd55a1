import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy import signal

from bayes_ms.numerics.mixing import ess_and_r_hat


@pytest.mark.parametrize("n", [100, 1001])
@pytest.mark.parametrize("correlation", [-0.6, 0, 0.9, 0.999])
def test_the_diagnostics_equal_arvizs(n, correlation):
    rng = np.random.default_rng(n)
    draws = signal.lfilter([1], [1, -correlation], rng.normal(size=(40, 4, n)))
    draws[:10], draws[10:20, 0] = draws[:10].round(1), draws[10:20, 0] + 1  # ties; a stray chain
    ess, r_hat = ess_and_r_hat(draws)
    assert_allclose(ess, array_stats.ess(draws), rtol=1e-9)
    assert_allclose(r_hat, array_stats.rhat(draws), rtol=1e-9)
