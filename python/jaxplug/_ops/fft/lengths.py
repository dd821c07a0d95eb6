"""Lengths that transform quickly."""

from typing import Any

from jaxplug._ops import arguments
from jaxplug._ops.fft.primitives import MAX_LENGTH


def next_fast_len(target: Any, real: bool = False) -> int:
    """The least length from `target` up that has only small prime factors, as in `scipy.fft`.

    Args:
        target: the least length that will do, from 0 to 2**40.
        real: allow the factors 2, 3 and 5, as suits a real transform, and not also 7 and 11.

    Returns:
        The length to pad to.

    Example:
        >>> jp.fft.next_fast_len(1009), jp.fft.next_fast_len(93059, real=True)
        (1024, 93312)
    """
    least = arguments.as_integer("next_fast_len", "target", target)
    if not 0 <= least <= MAX_LENGTH:
        raise ValueError(f"next_fast_len: target is {least}; it must be from 0 to 2**40")
    if least == 0:
        return 0
    odd_parts = [1]
    for prime in (3, 5) if real else (3, 5, 7, 11):
        for odd in odd_parts:
            if odd < least:
                odd_parts.append(odd * prime)
    return min(odd << ((least - 1) // odd).bit_length() for odd in odd_parts)
