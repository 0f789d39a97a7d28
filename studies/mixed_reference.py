"""Simulated mixed models, and their posteriors by Hamiltonian Monte Carlo, independently of the library."""

from typing import NamedTuple

import numpy as np
from scipy import special

COEFFICIENT_SD, EFFECT_SCALE = 1.0, 1.0  # of the normal priors, and of the half-normal ones


class Scenario(NamedTuple):
    """A slope on x, a random intercept for `a`, and a correlated slope for `a` or an intercept for `b`."""

    family: str
    row_count: int
    level_counts: tuple[int, ...]
    intercept: float = 0.0
    is_unbalanced: bool = False

    @property
    def has_slope(self):
        return len(self.level_counts) == 1

    @property
    def formula(self):
        return "y ~ x + (x | a)" if self.has_slope else "y ~ x + (1 | a) + (1 | b)"

    @property
    def priors(self):
        second = "sd_a__x" if self.has_slope else "sd_b__Intercept"
        priors = {
            "Intercept": f"normal({self.intercept}, {COEFFICIENT_SD})",
            "x": f"normal(0, {COEFFICIENT_SD})",
        }
        return priors | dict.fromkeys(["sd_a__Intercept", second], f"halfnormal({EFFECT_SCALE})")

    @property
    def names(self):
        """The parameters, then one effect of each kind."""
        extra_names = ["cor_a__Intercept__x", "r_a[0,x]"] if self.has_slope else ["r_b[0,Intercept]"]
        return [*self.priors, *extra_names, "r_a[0,Intercept]"]


SCENARIOS = {
    "few groups, normal slopes": Scenario("normal", 40, (4,)),
    "few groups, Poisson slopes": Scenario("poisson", 60, (5,)),
    "small groups, binary slopes": Scenario("bernoulli", 240, (60,)),
    "small groups, binary, crossed": Scenario("bernoulli", 240, (80, 12)),
    "rare binary outcome, crossed": Scenario("bernoulli", 500, (40, 8), intercept=-3.5),
    "unbalanced, crossed, normal": Scenario("normal", 120, (30, 15), is_unbalanced=True),
    "unbalanced, crossed, binary": Scenario("bernoulli", 300, (40, 25), is_unbalanced=True),
    "unbalanced, crossed, Poisson": Scenario("poisson", 200, (40, 25), is_unbalanced=True),
}


def simulate_table(scenario, rng):
    """Return a table drawn from the priors, and the true value of each of `scenario.names`."""
    table = {"x": rng.normal(size=scenario.row_count)}
    for name, count in zip("ab", scenario.level_counts, strict=False):
        probabilities = special.softmax(1.2 * rng.normal(size=count) * scenario.is_unbalanced)
        extra = rng.choice(count, scenario.row_count - count, p=probabilities)
        table[name] = rng.permutation(np.append(np.arange(count), extra))
    sampler = HamiltonianSampler(scenario, table)
    point = rng.normal(size=(1, sampler.dimension))
    point[0, 2:4] = np.log(np.abs(point[0, 2:4]) * EFFECT_SCALE)
    point[0, 4] = np.arctanh(rng.uniform(-1, 1))
    predictor = sampler.compute_predictor(point)[0][0]
    if scenario.family == "normal":
        table["y"] = rng.normal(predictor)
    elif scenario.family == "poisson":
        table["y"] = rng.poisson(np.exp(np.minimum(predictor, 12)))
    else:
        table["y"] = rng.binomial(1, special.expit(predictor))
    return table, dict(zip(scenario.names, sampler.compute_values(point)[0], strict=True))


class HamiltonianSampler:
    """A point is two coefficients, two log sds, a correlation's inverse tanh, and standard normal effects."""

    def __init__(self, scenario, table):
        self.scenario, self.table = scenario, table
        self.codes = table["a"], table["a" if scenario.has_slope else "b"]
        self.indicators = [np.eye(codes.max() + 1)[codes] for codes in self.codes]
        self.columns = 1.0, table["x"] if scenario.has_slope else 1.0
        self.split = 5 + self.indicators[0].shape[1]
        self.dimension = self.split + self.indicators[1].shape[1]

    def compute_effects(self, points):
        sds, first, second = np.exp(points[:, 2:4]), points[:, 5 : self.split], points[:, self.split :]
        if self.scenario.has_slope:
            second = np.tanh(points[:, 4:5]) * first + second / np.cosh(points[:, 4:5])
        return sds[:, :1] * first, sds[:, 1:] * second

    def compute_predictor(self, points):
        effects = self.compute_effects(points)
        fixed = self.scenario.intercept + COEFFICIENT_SD * (points[:, :1] + points[:, 1:2] * self.table["x"])
        parts = (
            e[:, codes] * column for e, codes, column in zip(effects, self.codes, self.columns, strict=True)
        )
        return fixed + sum(parts), effects

    def compute_values(self, points):
        first, second = self.compute_effects(points)
        coefficients = COEFFICIENT_SD * points[:, :2] + [self.scenario.intercept, 0]
        correlation = [np.tanh(points[:, 4])] * self.scenario.has_slope
        return np.column_stack(
            [coefficients, np.exp(points[:, 2:4]), *correlation, second[:, 0], first[:, 0]]
        )

    def differentiate(self, points):
        """Return the log posterior and its gradient."""
        (predictor, effects), y = self.compute_predictor(points), self.table["y"]
        if self.scenario.family == "normal":
            mean, cumulant = predictor, predictor**2 / 2
        elif self.scenario.family == "poisson":
            mean = cumulant = np.exp(predictor)
        else:
            odds = np.exp(np.minimum(predictor, 300))
            mean, cumulant = odds / (1 + odds), np.log1p(odds)
        residuals, sds, angle = y - mean, np.exp(points[:, 2:4]), points[:, 4:5]
        prior, gradient = -(points**2) / 2, -points
        prior[:, 2:4] = points[:, 2:4] - (sds / EFFECT_SCALE) ** 2 / 2
        gradient[:, 2:4] = 1 - (sds / EFFECT_SCALE) ** 2
        prior[:, 4:5], gradient[:, 4:5] = -2 * np.log(np.cosh(angle)), -2 * np.tanh(angle)
        by_effect = [
            residuals * column @ matrix for column, matrix in zip(self.columns, self.indicators, strict=True)
        ]
        gradient[:, :2] += COEFFICIENT_SD * np.column_stack(
            [residuals.sum(axis=1), residuals @ self.table["x"]]
        )
        gradient[:, 2:4] += np.column_stack(list(map(np.vecdot, by_effect, effects, strict=True)))
        gradient[:, 5 : self.split] += sds[:, :1] * by_effect[0]
        scaled = sds[:, 1:] * by_effect[1]
        if self.scenario.has_slope:
            first, second = points[:, 5 : self.split], points[:, self.split :]
            gradient[:, 4] += np.vecdot(scaled, (first - second * np.sinh(angle)) / np.cosh(angle) ** 2)
            gradient[:, 5 : self.split] += scaled * np.tanh(angle)
            scaled = scaled / np.cosh(angle)
        gradient[:, self.split :] += scaled
        return (y * predictor - cumulant).sum(axis=1) + prior.sum(axis=1), gradient

    def move_centered(self, points, rng):
        """Take a Metropolis step in all but the effects, with each level's own total effect held fixed.

        The likelihood is then unchanged. Hamiltonian steps alone stick where a large sd makes it narrow.
        """
        moved = points.copy()
        moved[:, :5] += rng.normal(size=(len(points), 5)) * np.exp(rng.uniform(-3, -0.5, (len(points), 1)))
        moved[:, 1] = moved[:, 1] if self.scenario.has_slope else points[:, 1]
        shift, (first, second) = COEFFICIENT_SD * (points - moved), self.compute_effects(points)
        first = (first + shift[:, :1]) * np.exp(-moved[:, 2:3])
        second = (second + shift[:, 1:2]) * np.exp(-moved[:, 3:4])
        log_jacobian = first.shape[1] * (points - moved)[:, 2] + second.shape[1] * (points - moved)[:, 3]
        if self.scenario.has_slope:
            second = second * np.cosh(moved[:, 4:5]) - first * np.sinh(moved[:, 4:5])
            log_jacobian += second.shape[1] * np.log(np.cosh(moved[:, 4]) / np.cosh(points[:, 4]))
        moved[:, 5:] = np.hstack([first, second])
        log_ratio = self.differentiate(moved)[0] - self.differentiate(points)[0] + log_jacobian
        return np.where((np.log(rng.random(len(points))) < log_ratio)[:, None], moved, points)

    def draw_values(self, rng, iteration_count=500, chain_count=64, warmup_count=160):
        """Return `compute_values` as iterations by chains by values."""
        points = 0.1 * rng.normal(size=(chain_count, self.dimension))
        factor = np.eye(self.dimension)
        step = 0.02
        history = []
        with np.errstate(all="ignore"):
            value, gradient = self.differentiate(points)
            for iteration in range(warmup_count + iteration_count):
                momentum = rng.normal(size=points.shape)
                energy, moved, slope = value - np.vecdot(momentum, momentum) / 2, points, gradient
                steps = step * np.exp(rng.uniform(-1.2, 0.3, (chain_count, 1)))  # short ones enter funnels
                for _ in range(16):
                    momentum = momentum + steps / 2 * (slope @ factor)
                    moved = moved + steps * (momentum @ factor.T)
                    new_value, slope = self.differentiate(moved)
                    momentum = momentum + steps / 2 * (slope @ factor)
                is_accepted = (
                    np.log(rng.random(chain_count)) < new_value - np.vecdot(momentum, momentum) / 2 - energy
                )
                points = np.where(is_accepted[:, None], moved, points)
                points = self.move_centered(self.move_centered(points, rng), rng)
                value, gradient = self.differentiate(points)
                history.append(points)
                if iteration < warmup_count:
                    step *= np.exp(is_accepted.mean() - 0.85)
                    if iteration in (warmup_count // 3, 2 * warmup_count // 3):
                        factor = np.linalg.cholesky(np.cov(np.vstack(history[-warmup_count // 5 :]).T))
        return np.array([self.compute_values(points) for points in history[warmup_count:]])
