"""Synthetic visits to a shop, for the demo. What follows the cart depends on what came before."""

import random

from seqkit.templates.base import Sample

_AISLES = {
    "tent": ("pegs", "tarp", "lantern", "mat"),
    "bike": ("helmet", "lock", "pump", "bell"),
    "camera": ("lens", "tripod", "strap", "flash"),
    "guitar": ("strings", "tuner", "capo", "picks"),
    "kettle": ("mug", "teapot", "strainer", "tray"),
    "easel": ("canvas", "brushes", "palette", "paint"),
}


def synthetic_visits() -> Sample:
    rng = random.Random(0)

    def visit() -> list[str]:
        product = rng.choice(list(_AISLES))
        clicks = [product, *rng.sample(_AISLES[product], rng.choice((0, 1, 2)))]
        clicks += [product] * (rng.random() < 0.3)
        return [*clicks, "cart", f"{product}-insurance"]

    visits = [visit() for _ in range(900)]
    return Sample(
        train=(visits[:800],),
        test=(visits[800:],),
        inputs=[["tent"], ["bike", "lock", "cart"], ["camera", "lens", "camera", "cart"]],
        options={
            "epochs": 3,
            "learning_rate": 0.02,
            "cutoff": 3,
            "memory": 4,
            "units": 16,
            "window": 16,
            "batch_size": 8,
        },
    )
