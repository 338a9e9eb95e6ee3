"""Made-up labelled tables, with many shapes of normal and many kinds of anomaly.

The ranges are wide guesses at what tables look like. None was fitted to a result.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from stream_ad.records import Flags, Floats


def log_uniform(random: Generator, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


@dataclass(frozen=True)
class _Population:
    """Normal rows: a mixture of correlated clouds, with columns of about unit variance in each."""

    random: Generator
    centres: Floats  # (clouds, columns)
    shapes: Floats  # (clouds, columns, columns)
    shares: Floats  # (clouds,)
    tail: float  # Student's degrees of freedom

    @classmethod
    def draw(cls, random: Generator, columns: int) -> "_Population":
        clouds = int(log_uniform(random, 1, 9))
        strengths = np.arange(1, columns + 1)[:, None] ** -random.uniform(0, 1.5)
        common, own = random.normal(size=(columns, columns)), random.normal(size=(clouds, columns, columns))
        shapes = strengths * (common + random.uniform(0, 1) * own)
        shapes *= random.lognormal(0, 0.3, (clouds, 1, 1)) / np.linalg.norm(shapes, axis=1, keepdims=True)
        centres = random.normal(size=(clouds, columns)) @ shapes[0] * random.uniform(0.5, 2)
        return cls(random, centres, shapes, random.dirichlet(np.ones(clouds)), log_uniform(random, 3, 60))

    def sample(self, count: int, spread: float = 1) -> Floats:
        clouds = self.random.choice(len(self.shares), count, p=self.shares)
        noise = self.random.normal(size=(count, self.centres.shape[1]))
        noise *= spread * np.sqrt(self.tail / self.random.chisquare(self.tail, (count, 1)))
        return np.asarray(self.centres[clouds] + np.einsum("ij,ijk->ik", noise, self.shapes[clouds]))

    def few_columns(self) -> Flags:
        columns = self.centres.shape[1]
        return self.random.permutation(columns) < log_uniform(self.random, 0.5, columns / 2)

    def step(self) -> Floats:
        """A move of a few standard deviations, along the correlations or across them."""
        direction = self.random.normal(size=self.centres.shape[1])
        direction *= self.random.uniform(1.5, 5) / np.linalg.norm(direction)
        return np.asarray(direction @ self.shapes[0] if self.random.random() < 0.7 else direction)


def _clustered(normal: _Population, count: int) -> Floats:
    around = normal.sample(count) - normal.sample(count)
    return normal.sample(1) + normal.step() + around * normal.random.uniform(0.15, 0.7)


def _shifted(normal: _Population, count: int) -> Floats:
    """Another class, which overlaps the normal one."""
    return normal.sample(count, normal.random.uniform(0.7, 1.3)) + normal.step()


def _scattered(normal: _Population, count: int) -> Floats:
    rows = normal.sample(count)
    return rows + normal.random.uniform(-1, 1, rows.shape) * log_uniform(normal.random, 0.4, 2.5)


def _local(normal: _Population, count: int) -> Floats:
    return normal.sample(count, normal.random.uniform(1.3, 2.5))


def _subspace(normal: _Population, count: int) -> Floats:
    columns = normal.few_columns()
    sizes = normal.random.choice([-1, 1], len(columns)) * normal.random.uniform(1.5, 5) / columns.sum() ** 0.5
    return np.asarray(normal.sample(count) + columns * sizes * normal.random.lognormal(0, 0.4, (count, 1)))


def _mismatched(normal: _Population, count: int) -> Floats:
    """Each value is usual, but some come from another row."""
    return np.where(normal.few_columns(), normal.sample(count), normal.sample(count))


_KINDS: list[Callable[[_Population, int], Floats]] = [
    _clustered,
    _shifted,
    _scattered,
    _local,
    _subspace,
    _mismatched,
]


def _measured(x: Floats, random: Generator) -> Floats:
    """Real columns are often skewed, mostly zero, or coarse."""
    z = (x - x.mean(0)) / x.std(0)
    cut, skew = random.uniform(-0.5, 1.5, z.shape[1]), random.uniform(0.3, 1.2, z.shape[1])
    forms = [z, np.exp((skew * z).clip(max=8)), np.maximum(z - cut, 0) ** 1.5, np.round(1.5 * z), z > cut]
    odds = random.dirichlet([1.5, 0.6, 0.3, 0.2, 0.15])
    return np.asarray(np.choose(random.choice(len(forms), z.shape[1], p=odds), forms))


def generate(random: Generator, normals: int, anomalies: int) -> tuple[Floats, Flags]:
    """Rows and their labels. Up to three groups are anomalous, and up to two odd groups are harmless."""
    normal = _Population.draw(random, int(log_uniform(random, 4, 60)))

    def groups(count: int, kinds: int) -> list[Floats]:
        sizes = random.multinomial(count, random.dirichlet(np.ones(kinds)))
        return [_KINDS[random.integers(len(_KINDS))](normal, size) for size in sizes]

    decoys = int(normals * random.uniform(0, 0.06))
    parts = [*groups(anomalies, random.choice([1, 1, 2, 3])), *groups(decoys, 2)]
    x = np.concatenate([*parts, normal.sample(normals - decoys)])
    return _measured(x, random), np.arange(len(x)) < anomalies
