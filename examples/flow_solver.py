"""Solves the Navier-Stokes equations in a periodic square, on one device and on four.

Two shear layers roll up into vortices. The method is pseudo-spectral: the state is the spectrum of
the vorticity, derivatives are products there, and the advection is a product on the grid. The one
solver runs on `jnp.fft`, on `jp.fft` and on `jp.parallel`, and the results must agree.

With fewer than four GPUs, the four devices are CPU devices.
"""

import argparse
import functools
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import jaxplug as jp

VISCOSITY = 1e-3
Transform = Callable[[jax.Array], jax.Array]


def shear_layers(n: int) -> np.ndarray:
    """The vorticity of two opposite jets, slightly bent."""
    y, x = np.meshgrid(*[np.arange(n) * 2 * np.pi / n] * 2, indexing="ij")
    width = np.pi / 15
    layers = np.cosh((y - 1.5 * np.pi) / width) ** -2 - np.cosh((y - 0.5 * np.pi) / width) ** -2
    return (layers / width + 0.05 * np.cos(x)).astype(np.float32)


def solve(start: jax.Array, rfft2: Transform, irfft2: Transform, steps: int) -> jax.Array:
    """The vorticity after `steps` of Heun's method, with Crank-Nicolson viscosity."""
    n = len(start)
    dt = 1 / n
    ky, kx = jp.fft.fftfreq(n, 1 / n)[:, None], jp.fft.rfftfreq(n, 1 / n)[None]
    k2 = kx**2 + ky**2
    inverse_k2 = 1 / jnp.where(k2 == 0, 1, k2)
    unaliased = (abs(ky) < n / 3) & (kx < n / 3)
    damping = 0.5 * dt * VISCOSITY * k2

    def advection(w: jax.Array) -> jax.Array:
        # One batched call needs fewer exchanges. Separate ones can also deadlock JAX's CPU FFT.
        factors = (ky * inverse_k2, -kx * inverse_k2, kx, ky)
        u, v, wx, wy = jax.vmap(irfft2)(jnp.stack([1j * k * w for k in factors]))
        return -rfft2(u * wx + v * wy) * unaliased

    def step(w: jax.Array, _: None) -> tuple[jax.Array, None]:
        slope = advection(w)
        guess = ((1 - damping) * w + dt * slope) / (1 + damping)
        return ((1 - damping) * w + dt * (slope + advection(guess)) / 2) / (1 + damping), None

    return irfft2(jax.lax.scan(step, rfft2(start) * unaliased, length=steps)[0])


def run(
    start: jax.Array, rfft2: Transform, irfft2: Transform, steps: int
) -> tuple[np.ndarray, float]:
    """The last vorticity, and the seconds that it took once compiled."""
    solver = jax.jit(solve, static_argnums=(1, 2, 3)).lower(start, rfft2, irfft2, steps).compile()
    began = time.perf_counter()
    return np.asarray(solver(start)), time.perf_counter() - began


def draw(fields: dict[str, np.ndarray], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.5 * len(fields), 2.8), layout="constrained")
    for axes, (title, field) in zip(figure.subplots(1, len(fields)), fields.items(), strict=True):
        axes.imshow(field, cmap="RdBu_r", vmin=-5, vmax=5, origin="lower")
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=64, help="points on a side, a multiple of 4")
    parser.add_argument("--time", type=float, default=7.0, help="how long the fluid flows")
    parser.add_argument("--picture", metavar="FILE", help="draw the vorticity; needs matplotlib")
    options = parser.parse_args()
    start, steps = shear_layers(options.size), round(options.time * options.size)

    devices = jax.devices() if jax.device_count() >= 4 else jax.devices("cpu")
    mesh = jax.make_mesh((4,), ("rows",), (jax.sharding.AxisType.Auto,), devices=devices[:4])
    rows = jax.NamedSharding(mesh, jax.P("rows"))
    spread = [functools.partial(f, sharding=rows) for f in (jp.parallel.rfftn, jp.parallel.irfftn)]
    results = {
        "plain JAX": run(jnp.asarray(start), jnp.fft.rfft2, jnp.fft.irfft2, steps),
        "jaxplug": run(jnp.asarray(start), jp.fft.rfft2, jp.fft.irfft2, steps),
        "jaxplug, 4 devices": run(jax.device_put(start, rows), spread[0], spread[1], steps),
    }

    fields = {name: field for name, (field, _) in results.items()}
    print(f"{steps} steps on {options.size} x {options.size} points")
    print(f"One device is {jax.devices()[0].platform}, and the four are {devices[0].platform}.")
    for name, (field, seconds) in results.items():
        error = np.linalg.norm(field - fields["plain JAX"]) / np.linalg.norm(field)
        print(f"{name:<20}{1e3 * seconds:8.1f} ms   relative difference {error:.1e}")
        assert error < 1e-3, f"{name} differs from plain JAX"
    assert np.sum(fields["jaxplug"] ** 2) < np.sum(start**2), "viscosity has not damped the flow"
    if options.picture:
        draw({"at the start": start, **fields}, options.picture)


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 4)
    main()
