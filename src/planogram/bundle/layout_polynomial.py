"""A fitted regression, as it is saved and served."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit

from planogram.arrays import Array

Link = Literal["logit", "log", "identity"]
LINKS: tuple[Link, ...] = ("logit", "log", "identity")


def mean_of(link: Link, linear: Array) -> Array:
    mean: Array = expit(linear) if link == "logit" else np.exp(linear) if link == "log" else linear
    return mean


@dataclass(frozen=True)
class Polynomial:
    """For each layout, a weighted sum of products of state columns, through a link."""

    factors: Array  # [3, product] state columns; column 0 is constant
    weights: Array  # [layout, product]
    limits: Array  # the least and the most that the sum may be
    link: Link

    def __call__(self, state: Array) -> Array:
        """[column, page] states as [layout, page] predictions."""
        linear = self.weights @ state[self.factors].prod(0)
        return mean_of(self.link, linear.clip(*self.limits))

    def arrays(self, name: str) -> dict[str, Array]:
        parts = vars(self) | {"link": np.array([LINKS.index(self.link)])}
        return {f"{name}.{part}": np.ascontiguousarray(array) for part, array in parts.items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array], name: str) -> "Polynomial":
        factors, weights, limits, link = (
            arrays[f"{name}.{part}"] for part in ("factors", "weights", "limits", "link")
        )
        return cls(factors, weights, limits, LINKS[link[0]])


def rewards(heads: dict[str, Array]) -> Array:
    """A page's expected reward, from the predictions of the session model's heads."""
    reward: Array = heads["earns"] * heads["amount"]
    return reward


def action_values(heads: dict[str, Array]) -> Array:
    """The expected reward from a page to the end of its session."""
    if "future" not in heads:
        return rewards(heads)
    values: Array = rewards(heads) + heads["stays"] * heads["future"]
    return values
