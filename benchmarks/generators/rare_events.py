"""Seeded rare events with several modes, whose probabilities are known in closed form.

Most events are unions of limit states on disjoint coordinates, so that the limit states are independent.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import montecount as mc
from generators.registry import register_generator

FAMILY = "multimodal rare events"


class LimitState(NamedTuple):
    """A failure mode that occurs where `compute_margin`, given `size` coordinates, is at least 0."""

    size: int
    compute_margin: Callable
    probability: float


def compute_union(probabilities):
    return -math.expm1(sum(math.log1p(-probability) for probability in probabilities))


def sample_probabilities(rng, min_count=3, max_count=10, exponents=(6, 13)):
    """Return one probability for each mode. They differ by factors of up to 3, or up to 1,000."""
    exponent, exponent_range = rng.uniform(*exponents), rng.choice([0.5, 3])
    return [
        10 ** -(exponent + rng.uniform(0, exponent_range)) for _ in range(rng.randint(min_count, max_count))
    ]


def build_series_system(rng, states, unused_count):
    """Return the score of a union over shuffled coordinates, each state's columns, and the size.

    The margins have different units, and the score may be rounded down to plateaus or be true or false.
    """
    size = sum(state.size for state in states) + unused_count
    order = np.array(rng.sample(range(size), size))
    columns = np.split(order, np.cumsum([state.size for state in states]))[:-1]
    scales = [10 ** rng.uniform(-1.5, 1.5) for _ in states]
    shape = rng.choice(["slope", "slope", "plateaus", "indicator"])

    def compute_score(points):
        terms = zip(scales, states, columns, strict=True)
        margins = [scale * state.compute_margin(points[:, indices]) for scale, state, indices in terms]
        score = np.max(margins, axis=0)
        if shape == "indicator":
            return (score >= 0) - 1
        return np.floor(score) if shape == "plateaus" else score

    return compute_score, columns, size


def build_event(rng, states, build_distribution, max_unused_count=0):
    compute_score, _, size = build_series_system(rng, states, rng.randint(0, max_unused_count))
    probability = compute_union(state.probability for state in states)
    return mc.RareEvent(compute_score, build_distribution(size), 0), probability


def build_standard_normal(size):
    return mc.Normal(np.zeros(size))


def build_half_space(rng, size, probability):
    direction = np.array([rng.gauss() for _ in range(size)])
    direction /= np.linalg.norm(direction)
    reliability_index = stats.norm.isf(probability)
    return LimitState(size, lambda x: x @ direction - reliability_index, probability)


def build_orthant(rng, size, probability, marginal):
    """All `size` coordinates lie in a tail of `marginal`, each in the upper or the lower one."""
    signs, tail = np.array(rng.choices([-1, 1], k=size)), probability ** (1 / size)
    bounds = np.where(signs > 0, marginal.isf(tail), marginal.ppf(tail))
    return LimitState(size, lambda x: (signs * (x - bounds)).min(axis=1), probability)


def build_gamma_tail(rng, size, probability):
    """The sum of `size` standard exponentials is very large or very small."""
    sign = rng.choice([-1, 1])
    bound = stats.gamma.isf(probability, size) if sign > 0 else stats.gamma.ppf(probability, size)
    return LimitState(size, lambda x: sign * (x.sum(axis=1) - bound), probability)


@register_generator(FAMILY)
def generate_normal_half_spaces(rng):
    states = [
        build_half_space(rng, rng.choice([1, 2, 5, 20]), probability)
        for probability in sample_probabilities(rng)
    ]
    return build_event(rng, states, build_standard_normal)


@register_generator(FAMILY)
def generate_sparse_normal_modes(rng):
    """Modes of one to four coordinates and a dense one, among up to 400 coordinates."""
    dense, *sparse = sample_probabilities(rng, max_count=5)
    states = [build_orthant(rng, rng.randint(1, 4), probability, stats.norm) for probability in sparse]
    return build_event(rng, [build_half_space(rng, 100, dense), *states], build_standard_normal, 280)


@register_generator(FAMILY)
def generate_polygon_exterior(rng):
    """The outside of a regular polygon in the plane, whose sides have different units."""
    side_count, reliability_index = rng.randint(3, 10), rng.uniform(4.5, 7)
    angles = rng.random() + 2 * math.pi * np.arange(side_count) / side_count
    normals = np.array([np.cos(angles), np.sin(angles)])
    scales = np.array([10 ** rng.uniform(-1.5, 1.5) for _ in angles])
    event = mc.RareEvent(
        lambda x: ((x @ normals - reliability_index) * scales).max(axis=1), build_standard_normal(2), 0
    )
    return event, 2 * side_count * special.owens_t(reliability_index, math.tan(math.pi / side_count))


@register_generator(FAMILY)
def generate_far_indicator(rng):
    """A score of true or false, with a probability of 1e-12 to 1e-20."""
    state = build_half_space(rng, rng.choice([2, 6, 30]), 10 ** -rng.uniform(12, 20))

    def is_in_tails(points):
        return np.maximum(state.compute_margin(points), state.compute_margin(-points)) >= 0

    return mc.RareEvent(is_in_tails, build_standard_normal(state.size), 1), 2 * state.probability


@register_generator(FAMILY)
def generate_exponential_tails(rng):
    states = [
        build_gamma_tail(rng, rng.choice([1, 2, 5, 10]), probability)
        for probability in sample_probabilities(rng, max_count=6)
    ]
    return build_event(rng, states, lambda size: mc.Exponential(np.ones(size)), 30)


@register_generator(FAMILY)
def generate_uniform_corners(rng):
    probabilities = sample_probabilities(rng, max_count=6)
    states = [
        build_orthant(rng, rng.randint(1, 6), probability, stats.uniform) for probability in probabilities
    ]
    return build_event(rng, states, lambda size: mc.Uniform(0, np.ones(size)), 20)


@register_generator(FAMILY)
def generate_corner_simplices(rng):
    """A region of separate simplices in corners of a cube."""
    size = rng.randint(4, 9)
    corners = np.array(
        [[bit_mask >> bit & 1 for bit in range(size)] for bit_mask in rng.sample(range(2**size), 6)]
    )
    sides = np.array([rng.uniform(0.15, 0.3) for _ in corners])
    region = mc.Region(
        lambda x: (x @ (1 - 2 * corners).T + corners.sum(axis=1) < sides).any(axis=1), 0, [1] * size
    )
    return region, (sides**size).sum() / math.factorial(size)


@register_generator(FAMILY)
def generate_separate_balls(rng):
    """A region of balls in distinct orthants of a cube, each with 1e-4 to 1e-5 of its volume."""
    size = rng.randint(3, 5)
    bit_masks = rng.sample(range(2**size), rng.randint(3, 8))
    centers = np.array(
        [
            [(bit_mask >> bit & 1) - 0.5 + rng.uniform(-0.1, 0.1) for bit in range(size)]
            for bit_mask in bit_masks
        ]
    )
    volumes = np.array([2**size * 10 ** -rng.uniform(4, 5) for _ in bit_masks])
    radii = (volumes * math.gamma(size / 2 + 1)) ** (1 / size) / math.sqrt(math.pi)

    def contains_points(points):
        return (
            (points**2).sum(axis=1)[:, None] - 2 * points @ centers.T + (centers**2).sum(axis=1) < radii**2
        ).any(axis=1)

    return mc.Region(contains_points, -1, [1] * size), volumes.sum()


def build_binomial_tail(size, probability_of_one, target_probability):
    bound = int(min(size - 1, stats.binom.isf(target_probability, size, probability_of_one)))
    return LimitState(
        size, lambda x: x.sum(axis=1) - bound - 1, stats.binom.sf(bound, size, probability_of_one)
    )


@register_generator(FAMILY)
def generate_mixed_bernoulli(rng):
    """Groups of fair coins, of small loans, and of a few improbable causes that must coincide."""
    states, group_probabilities = [], []
    for target in sample_probabilities(rng, max_count=5, exponents=(6, 10)):
        cause_count = rng.randint(1, 6)
        size, probability = rng.choice(
            [(50, 0.5), (60, 0.05), (40, 0.001), (cause_count, target ** (1 / cause_count))]
        )
        states.append(build_binomial_tail(size, probability, target))
        group_probabilities.append(probability)
    compute_score, columns, size = build_series_system(rng, states, rng.randint(19, 40))
    probabilities = np.full(size, 0.5)
    for indices, probability in zip(columns, group_probabilities, strict=True):
        probabilities[indices] = probability
    expected = compute_union(state.probability for state in states)
    return mc.LevelSet(compute_score, size, 0, probabilities), expected


@register_generator(FAMILY)
def generate_hamming_balls(rng):
    """The binary vectors near any of several random centers, with slopes that differ by up to a factor 2."""
    size = rng.randint(50, 90)
    while True:
        centers = np.array([rng.choices([-1, 1], k=size) for _ in range(rng.randint(3, 6))])
        radii = np.array([size // 10 + rng.randint(-1, 1) for _ in centers])
        distances = (size - centers @ centers.T) / 2 + size * np.eye(len(centers))
        if (distances > radii + radii[:, None]).all():
            break
    scales = np.array([rng.uniform(1, 2) for _ in centers])
    problem = mc.LevelSet(
        lambda x: (scales * (radii - (size - (2.0 * x - 1) @ centers.T) / 2)).max(axis=1), size, 0
    )
    return problem, sum(math.comb(size, distance) for radius in radii for distance in range(radius + 1))


class IndependentInputs(mc.Distribution):
    """A user's distribution whose coordinates all follow one frozen SciPy distribution."""

    def __init__(self, marginal, size):
        self.marginal, self.size = marginal, size

    def draw(self, count, rng):
        return self.marginal.rvs((count, self.size), random_state=rng)

    def log_density(self, points):
        return self.marginal.logpdf(points).sum(axis=1)


@register_generator(FAMILY)
def generate_custom_distribution(rng):
    marginal = rng.choice(
        [stats.gumbel_r(), stats.lognorm(0.5), stats.laplace(), stats.t(5), stats.weibull_min(1.5)]
    )
    states = [
        build_orthant(rng, rng.randint(1, 4), probability, marginal)
        for probability in sample_probabilities(rng, max_count=5)
    ]
    return build_event(rng, states, lambda size: IndependentInputs(marginal, size), 10)


class Poisson(mc.Family):
    """A user's family of integers."""

    def draw(self, count, rng):
        return rng.poisson(self.means, (count, self.size))

    def log_density(self, points):
        return (points * np.log(self.means) - self.means - special.gammaln(points + 1)).sum(axis=1)

    def with_means(self, means):
        return Poisson(np.maximum(means, 1e-3))


def build_poisson_tail(size, mean, target_probability):
    bound = stats.poisson.isf(target_probability, size * mean)
    return LimitState(size, lambda x: x.sum(axis=1) - bound - 1, stats.poisson.sf(bound, size * mean))


@register_generator(FAMILY)
def generate_custom_family(rng):
    mean = rng.uniform(0.5, 5)
    states = [
        build_poisson_tail(rng.choice([1, 3, 10]), mean, probability)
        for probability in sample_probabilities(rng, max_count=5)
    ]
    return build_event(rng, states, lambda size: Poisson(np.full(size, mean)), 10)


class Dice(mc.Distribution):
    """A user's distribution of unordered values."""

    def __init__(self, face_count, size):
        self.face_count, self.size = face_count, size

    def draw(self, count, rng):
        return rng.integers(0, self.face_count, (count, self.size))

    def log_density(self, points):
        return np.full(len(points), -self.size * math.log(self.face_count))


@register_generator(FAMILY)
def generate_dice_majorities(rng):
    """Any face shows on more than half of the dice, by a margin and in units that depend on the face."""
    face_count, size = rng.randint(3, 6), rng.randint(25, 40)
    bounds = np.array([int(0.75 * size) + rng.randint(0, 1) for _ in range(face_count)])
    scales = np.array([10 ** rng.uniform(-1, 1) for _ in bounds])

    def compute_score(points):
        return (scales * ((points[:, :, None] == np.arange(face_count)).sum(axis=1) - bounds)).max(axis=1)

    probability = stats.binom.sf(bounds - 1, size, 1 / face_count).sum()
    return mc.RareEvent(compute_score, Dice(face_count, size), 0), probability


class CorrelatedNormal(mc.Distribution):
    """A user's distribution with dependent coordinates, which therefore overrides `move`."""

    def __init__(self, factor):
        self.factor, self.inverse, self.size = factor, np.linalg.inv(factor), len(factor)

    def draw(self, count, rng):
        return rng.standard_normal((count, self.size)) @ self.factor

    def log_density(self, points):
        return -((points @ self.inverse) ** 2).sum(axis=1) / 2

    def move(self, points, step, rng):
        return slice(None), math.sqrt(1 - step) * points + math.sqrt(step) * self.draw(len(points), rng)


@register_generator(FAMILY)
def generate_dependent_inputs(rng):
    states = [
        build_half_space(rng, rng.randint(1, 3), probability)
        for probability in sample_probabilities(rng, 2, 4, (6, 9))
    ]
    compute_score, _, size = build_series_system(rng, states, 0)
    distribution = CorrelatedNormal(np.eye(size) + rng.uniform(0.2, 1))
    event = mc.RareEvent(lambda x: compute_score(x @ distribution.inverse), distribution, 0)
    return event, compute_union(state.probability for state in states)
