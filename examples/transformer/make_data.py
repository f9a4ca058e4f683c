"""Writes this example's weights and input, and the output that NumPy computes from them in double precision."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

Array = NDArray[np.float64]


def rms_norm(x: Array, gain: Array) -> Array:
    return np.asarray(x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-6) * gain)


def block(x: Array, w: dict[str, Array]) -> Array:
    q, k, v = ((rms_norm(x, w["gain1"]) @ w[name]).reshape(*x.shape[:2], 4, 16) for name in ("wq", "wk", "wv"))
    shares = np.exp(np.einsum("bihd,bjhd->bhij", q, k) / 4)
    shares /= shares.sum(axis=-1, keepdims=True)
    h = x + np.einsum("bhij,bjhd->bihd", shares, v).reshape(x.shape) @ w["wo"]
    wide = rms_norm(h, w["gain2"]) @ w["up"]
    active = wide / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (wide + 0.044715 * wide**3)))
    return np.asarray(h + active @ w["down"])


def main() -> None:
    folder = Path(__file__).parent
    random = np.random.default_rng(0)
    shapes = {"wq": (64, 64), "wk": (64, 64), "wv": (64, 64), "wo": (64, 64), "up": (64, 128), "down": (128, 64)}
    weights = {name: random.normal(0, shape[0] ** -0.5, shape).astype(np.float32) for name, shape in shapes.items()}
    weights |= {name: random.uniform(0.5, 1.5, 64).astype(np.float32) for name in ("gain1", "gain2")}
    x = random.normal(size=(2, 12, 64)).astype(np.float32)
    y = block(x.astype(np.float64), {name: value.astype(np.float64) for name, value in weights.items()})

    save_file(weights, folder / "weights.safetensors")
    for path, value in (("inputs/x.npy", x), ("expected/y.npy", y)):
        (folder / path).parent.mkdir(exist_ok=True)
        np.save(folder / path, value.astype(np.float32))


if __name__ == "__main__":
    main()
