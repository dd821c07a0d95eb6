"""Thirty more dense products of random bfloat16 data, M x N x K, against cuBLAS."""

from collections.abc import Iterator

import harness
from harness import Compare
from matmul import dense

SWEEP = [
    *((m, 4096, 4096) for m in (1, 64, 96, 128, 256, 1100)),
    *((size,) * 3 for size in (512, 768, 1000, 1024, 1280, 1792, 2304, 3072, 3584)),
    (8, 14336, 4096),
    (32, 4096, 14336),
    (64, 8192, 8192),
    (16, 1024, 8192),
    (4, 32000, 4096),
    (192, 7168, 2048),
    (640, 5120, 5120),
    (4096, 1152, 4608),
    (8192, 768, 3072),
    (512, 512, 16384),
    (256, 256, 65536),
    (8192, 8192, 256),
    (5000, 264, 2048),
    (2048, 11008, 4096),
    (2000, 3000, 4000),
]


def cuda() -> Iterator[Compare]:
    yield from (dense(*shape, target=0.92) for shape in SWEEP)


if __name__ == "__main__":
    harness.main("Matrix products of many shapes", cuda=cuda)
