"""The short-time transforms, frame by frame from their definition. `xp` is NumPy or jax.numpy."""

import numpy as np

NUMPY_MODES = {"replicate": "edge", "circular": "wrap"}


def hann(n, dtype=np.float32):
    return np.hanning(n + 1)[:-1].astype(dtype)


def _prepared(xp, x, window, n_fft):
    if xp is np:
        x = x.astype(np.promote_types(x.dtype, np.float64))
    window = xp.ones(n_fft) if window is None else window.astype(x.real.dtype)
    spare = n_fft - len(window)
    return x, xp.pad(window, (spare // 2, spare - spare // 2))


def stft(x, n_fft, hop, *, window=None, center=True, pad_mode="reflect", power=None, xp=np):
    x, window = _prepared(xp, x, window, n_fft)
    if center:
        widths = [(0, 0)] * (x.ndim - 1) + [(n_fft // 2,) * 2]
        x = xp.pad(x, widths, NUMPY_MODES.get(pad_mode, pad_mode))
    frames = x[..., np.arange(0, x.shape[-1] - n_fft + 1, hop)[:, None] + np.arange(n_fft)]
    frames = frames * xp.broadcast_to(window, frames.shape).astype(x.dtype)
    z = xp.fft.fft(frames) if xp.iscomplexobj(x) else xp.fft.rfft(frames)
    return z if power is None else xp.abs(z) ** power


def istft(z, n_fft, hop, *, window=None, center=True, length=None, xp=np):
    z, window = _prepared(xp, z, window, n_fft)
    start, span = n_fft // 2 * center, (z.shape[-2] - 1) * hop + n_fft
    length = span - 2 * start if length is None else length
    index = np.arange(z.shape[-2])[:, None] * hop + np.arange(n_fft)

    def overlap_add(frames):
        sums = xp.zeros((*frames.shape[:-2], max(span, start + length)), frames.dtype)
        if xp is np:
            np.add.at(sums, (..., index), frames)
        else:
            sums = sums.at[..., index].add(frames)
        return sums[..., start : start + length]

    frames = xp.fft.irfft(z, n_fft)
    sums = overlap_add(frames * xp.broadcast_to(window, frames.shape))
    envelope = xp.broadcast_to(overlap_add(xp.broadcast_to(window**2, index.shape)), sums.shape)
    return xp.where(envelope > 0, sums / xp.where(envelope > 0, envelope, 1), 0)
