"""An adapter for the families of `scipy.stats`."""

from math import inf
from typing import TYPE_CHECKING

import numpy as np

from posterity.distributions.family import Family
from posterity.distributions.hooks import Coordinates, Regularity
from posterity.distributions.links import POSITIVE, REAL, Link
from posterity.distributions.parameters import VAGUE_LOCATION_PRIOR, VAGUE_SCALE_PRIOR, Parameter, Role
from posterity.distributions.priors import FLAT, NormalPrior
from posterity.distributions.sample import WeightedSample
from posterity.errors import InputError
from posterity.numerics import Numeric

if TYPE_CHECKING:
    from scipy.stats import rv_continuous, rv_discrete

# Nanoseconds per density evaluation. Most densities are closed forms; those listed are series or integrals.
_CLOSED_FORM_COST = 50.0
_COSTS = {
    **dict.fromkeys(["gausshyper", "genhyperbolic", "geninvgauss", "tukeylambda", "zipfian"], 800.0),
    **dict.fromkeys(["nct", "ncf", "ncx2", "hypergeom", "nhypergeom", "skellam"], 800.0),
    **dict.fromkeys(["irwinhall", "kstwo", "nchypergeom_fisher", "nchypergeom_wallenius"], 10_000.0),
}
_TOO_SLOW = ("levy_stable", "studentized_range")
_NUMERICALLY_UNSTABLE = ("exponnorm",)  # cancellation at extreme shapes gives spuriously large densities
_CIRCULAR = ("vonmises",)  # angles in radians; SciPy's own fit also fixes the scale at 1


class SciPyFamily(Family):
    """A `scipy.stats` family, with SciPy's parameter names and vague default priors.

    Integer-valued shape parameters cannot be estimated and must be fixed.
    """

    regularity, closed = Regularity.UNKNOWN, True

    def __init__(self, family: rv_continuous | rv_discrete, *, include_loc: bool) -> None:
        """Unless `include_loc`, `loc` is fixed at 0 if the standard support always starts at 0."""
        self._family, self.name = family, family.name
        if self.name in _TOO_SLOW:
            raise InputError(
                f"SciPy works out each value of {self.name}'s density by numerical integration, so a "
                f"posterior would take hours; use scipy.stats.{self.name}.fit for a point estimate"
            )
        self.cost, self.discrete = _COSTS.get(self.name, _CLOSED_FORM_COST), hasattr(family, "logpmf")
        self.parameters = tuple(
            Parameter(name, Role.KNOWN if is_integer else Role.SHAPE, domain, _get_vague_prior(domain))
            for name, domain, is_integer in _get_shape_info(family)
        )
        lows, highs = self._sample_supports()
        self._has_fixed_loc = not include_loc and (self.discrete or bool(np.all(lows[~np.isnan(lows)] == 0)))
        if self._has_fixed_loc:
            has_fixed_high = self.discrete and np.nanmin(highs) == np.nanmax(highs)
            self.support = Link(float(np.nanmin(lows)), float(np.nanmax(highs)) if has_fixed_high else inf)
        loc = Parameter(
            "loc",
            Role.LOCATION,
            REAL,
            _get_vague_prior(REAL),
            fixed_value=0.0 if self._has_fixed_loc else None,
        )
        scale = Parameter("scale", Role.SCALE, POSITIVE, _get_vague_prior(POSITIVE))
        if self.name in _CIRCULAR:
            loc, scale = loc._replace(default_prior=FLAT), scale._replace(fixed_value=1.0)
        self.parameters += (loc,) if self.discrete else (loc, scale)

    @property
    def is_builtin(self) -> bool:
        """Whether it is the family that `scipy.stats` has under its name, and no subclass of the user's."""
        from scipy import stats

        return type(vars(stats).get(self.name)) is type(self._family)

    @property
    def has_fixed_loc(self) -> bool:
        return self._has_fixed_loc

    @property
    def title(self) -> str:
        return f"scipy.stats.{self.name}"

    def format_argument(self) -> str:
        return self.title

    def _sample_supports(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds of the standard support for random shapes of many magnitudes."""
        with np.errstate(all="ignore"):
            random_shapes = self._to_values(np.random.default_rng(0).normal(0, 2, (len(self.parameters), 64)))
            shapes = [
                np.ceil(np.abs(values)) + 1 if parameter.role is Role.KNOWN else values
                for values, parameter in zip(random_shapes, self.parameters, strict=True)
            ]
            lows, highs = self._family.support(*shapes)
        return np.asarray(lows, float), np.asarray(highs, float)

    def _to_values(self, q: Coordinates | np.ndarray) -> list[Numeric]:
        return [p.domain.to_value(u) for p, u in zip(self.parameters, q, strict=False)]

    def _call_scipy(self, method: str, x: Numeric, q: Coordinates) -> np.ndarray:
        values = self._to_values(q)
        # Skip extreme shapes, at which a series or integral can take seconds per grid node.
        if self.cost > _CLOSED_FORM_COST or self.name in _NUMERICALLY_UNSTABLE:
            for k, parameter in enumerate(self.parameters):
                if parameter.role is Role.SHAPE:
                    values[k] = np.where(
                        np.abs(q[k]) < (100 if parameter.domain == REAL else 11), values[k], np.nan
                    )
        try:
            return getattr(self._family, method)(x, *values)
        except ArithmeticError, ValueError, RuntimeError:
            # Some SciPy routines raise for extreme parameters; split the array to isolate those elements.
            shape = np.broadcast(x, *q).shape
            axis = max((0, *range(2, len(shape))), key=shape.__getitem__)  # axis 1 runs over the data
            if shape[axis] == 1:
                return np.full(shape, np.nan)
            parts = zip(
                *(
                    np.array_split(np.broadcast_to(array, shape), min(shape[axis], 128), axis)
                    for array in (x, *q)
                ),
                strict=True,
            )
            return np.concatenate([self._call_scipy(method, x, q) for x, *q in parts], axis)

    def logpdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self._call_scipy("logpmf" if self.discrete else "logpdf", x, q)

    def logcdf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self._call_scipy("logcdf", x, q)

    def logsf(self, x: Numeric, /, *q: Numeric) -> np.ndarray:
        return self._call_scipy("logsf", x, q)

    def ppf(self, p: Numeric, /, *q: Numeric) -> np.ndarray:
        return self._call_scipy("ppf", p, q)

    def get_parameter_bounds(
        self, sample: WeightedSample, data_min: float, data_max: float
    ) -> dict[str, Link]:
        if self.name not in _CIRCULAR:
            return {}
        # `loc` has period 2 pi, so restrict it to one period around the circular mean.
        direction = float(np.arctan2(sample.mean(np.sin(sample.x)), sample.mean(np.cos(sample.x)))[0])
        return {"loc": Link(direction - np.pi, direction + np.pi)}

    def draw_random_starts(self, sample: WeightedSample, rng: np.random.Generator) -> np.ndarray:
        """Return shapes of many magnitudes, each with a location and scale that cover the data."""
        shape_count = len(self.parameters) - (1 if self.discrete else 2)
        shapes = rng.normal(0, 1, (shape_count, 60 * shape_count or 1)) * rng.choice(
            [0.5, 1.5, 3], 60 * shape_count or 1
        )
        if self.discrete:
            return np.vstack([2 * shapes, np.zeros(shapes.shape[1])])
        lows, highs = (
            end + np.zeros(shapes.shape[1]) for end in self._family.support(*self._to_values(shapes))
        )
        minimum, maximum = sample.x[0, [0, -1]]
        starts = []
        # A density that vanishes at its centre, such as dweibull's, has a maximum between any two values.
        for margin, center_sd in ((1 / sample.n[0], 0.0), (0.1, 0.1), (1.0, 0.3)):
            low, high = np.array([minimum, maximum]) + margin * max(maximum - minimum, 1e-3) * np.array(
                [-1, 1]
            )
            low = 0.0 if self._has_fixed_loc else low
            for width in (0.03, 0.3, 1.0, 3.0, 20.0):
                scale = np.where(np.isfinite(highs - lows), (high - low) / (highs - lows), width)
                center = rng.normal(0, center_sd, len(lows))
                loc = np.where(
                    lows > -inf, low - scale * lows, np.where(highs < inf, high - scale * highs, center)
                )
                starts.append(np.vstack([shapes, loc, np.log(scale)]))
        return np.unique(np.hstack(starts), axis=1)

    def propose_fallback_start(
        self, sample: WeightedSample, fixed: dict[str, float]
    ) -> dict[str, float] | None:
        """Use SciPy's `fit`, which has closed forms for some maxima on the boundary of the support."""
        if self.discrete or self.cost > _CLOSED_FORM_COST:
            return None
        size = int(np.clip(sample.n[0], 2, 500))
        x = sample.quantiles((np.arange(size) + 0.5) / size)[:, 0]
        x[[0, -1]] = sample.x[0, [0, -1]]
        fixed_arguments = {
            f"f{p.name}": p.domain.to_value(fixed[p.name]) for p in self.parameters if p.name in fixed
        }
        try:
            values = self._family.fit(x, **fixed_arguments)
        except ValueError, RuntimeError:
            return None
        return {
            p.name: p.domain.to_coordinate(value) for p, value in zip(self.parameters, values, strict=True)
        }


def _get_vague_prior(domain: Link) -> NormalPrior:
    return VAGUE_LOCATION_PRIOR if domain == REAL else VAGUE_SCALE_PRIOR


def _get_shape_info(family: rv_continuous | rv_discrete) -> list[tuple[str, Link, bool]]:
    """Return each shape parameter's name, its domain, and whether it must be an integer."""
    try:
        # SciPy has no public API for this. nbinom declares n an integer, but accepts any positive value.
        shapes = [(info, info.integrality and family.name != "nbinom") for info in family._shape_info()]
        return [
            (info.name, REAL if is_integer else _to_open_interval(*info.domain), is_integer)
            for info, is_integer in shapes
        ]
    except AttributeError, NotImplementedError:
        return [(name.strip(), REAL, False) for name in (family.shapes or "").split(",") if name]


def _to_open_interval(low: float, high: float) -> Link:
    """Return the open interval, undoing SciPy's convention of moving an open bound one float inwards."""
    ends = [
        float(f"{end:.12g}") if 1e-300 < abs(end) < 1e300 else end * inf if abs(end) > 1 else 0.0
        for end in (low, high)
    ]
    return Link(*ends)
