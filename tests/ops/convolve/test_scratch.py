"""The least scratch that Python asks for, against the real targets' planner on several GPUs."""

import random

from jax.core import ShapedArray

from jaxplug._ops.convolve.real_scratch import least_bytes
from tests.ops.test_scratch import DTYPES, ask, every_gpu, length, size


@every_gpu
def test_every_plan_fits(gpu):
    rng = random.Random(gpu)
    used = 0
    for _ in range(1500):
        batch, channels = size(rng, 8), rng.choice([1, size(rng, 10), 16 * size(rng, 5)])
        samples, taps = length(rng, 21), min(length(rng, rng.choice([8, 14, 20])), 2**20)
        shapes = [
            (batch, samples, channels),
            (rng.choice([1, batch]), taps, rng.choice([1, channels])),
            (batch, samples + taps - 1, channels),
        ]
        arrays = [ShapedArray(shape, rng.choice(DTYPES[:3])) for shape in shapes]
        is_backward = rng.random() < 0.5
        least = least_bytes(taps if is_backward else min(samples, taps), is_backward)
        offered = rng.choice([least, int(least * 2 ** rng.uniform(0, 10))])
        end = ask("real_convolve_scratch", gpu, *arrays, is_backward, offered)
        assert 0 <= end <= offered, (arrays, is_backward, offered)
        used += end > 0
    assert used > 500
