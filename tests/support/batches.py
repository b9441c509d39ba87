import numpy as np


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


def awkward_mask(steps=7):
    """Five rows: full, right-padded, left-padded, with holes, and empty."""
    time = np.arange(steps)
    return np.stack([time >= 0, time < 3, time >= steps - 2, time % 3 != 1, time < 0])


def randomize(layer, seed=0):
    """Zero biases would hide mistakes."""
    rng = np.random.default_rng(seed)
    scales = [len(w) ** -0.5 if w.ndim == 2 and len(w) > 2 else 0.3 for w in layer.get_weights()]
    shapes = [weight.shape for weight in layer.get_weights()]
    layer.set_weights([rng.normal(size=shape) * s for shape, s in zip(shapes, scales, strict=True)])
    return layer
