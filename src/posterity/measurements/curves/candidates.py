"""Random starting values for a curve's parameters, for any units and origin of the data."""

import numpy as np

from posterity.measurements.curves.least_squares import LeastSquaresProblem, dot_rows

_MIN_DECADES = 30  # the grid of magnitudes spans at least 1e-30 to 1e30
_LOCATION_QUANTILES = 11  # grid nodes within the range of each predictor
_BASE_POINTS = 6  # settings of the other parameters at which one parameter's sensitivity is measured
_SENSITIVITY_ROWS = 24
_FREQUENCY_DECADES = 3  # from under one cycle over the range of x to several hundred
_DATA_SCALE_FRACTION = 0.2  # of the candidates, which come from `draw_from_data_scales`


def draw_from_data_scales(problem: LeastSquaresProblem, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return random values for all parameters: locations, widths, rates, amplitudes and numbers near 1."""
    shape = (count, len(problem.low))
    x = problem.x[rng.integers(len(problem.x), size=shape), rng.integers(len(problem.y), size=shape)]
    y = rng.choice(problem.y, shape)
    x_range = rng.choice(np.ptp(problem.x, axis=1), shape)
    width = x_range * 10 ** rng.uniform(-2, 0.3, shape)
    factor = np.exp(rng.normal(0, 1, shape))
    scales = [factor, factor, width, 1 / width, x * factor, factor / x, width**2, width**-2.0, y * factor]
    scales += [y / width, np.log(np.abs(y)), np.log10(np.abs(x))]
    options = np.stack([*(np.stack(scales) * np.where(rng.random(shape) < 0.25, -1, 1)), x, x, y])
    values = np.take_along_axis(options, rng.integers(len(options), size=(1, *shape)), axis=0)[0]
    return _redraw_out_of_bounds(
        np.where(np.isfinite(values), values, factor), problem.low, problem.high, rng
    )


def _redraw_out_of_bounds(
    values: np.ndarray, low: np.ndarray, high: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Replace each value outside its bounds: uniformly between two bounds, or at its magnitude from one."""
    is_outside = (values < low) | (values > high)
    if not is_outside.any():
        return values
    reflected = np.where(low > -np.inf, low + np.abs(values), high - np.abs(values))
    uniform = low + (high - low) * rng.random(values.shape)
    return np.where(is_outside, np.where(np.isfinite(uniform), uniform, reflected), values)


class CandidateSampler:
    """Draws the nonlinear parameters where the curve's shape is sensitive to them.

    Each parameter is scanned over a grid of magnitudes of both signs, and of locations along x. A cell of the
    grid is then drawn in proportion to the change of shape across it. So a centre is drawn along x, a rate
    near 1 / x and an energy in joules near 1e-21, with no knowledge of the parameters' roles.

    Attributes:
        nodes: the positive magnitudes, the negative ones, then the locations along each predictor.
        is_cell: whether two consecutive nodes belong to the same one of those grids.
        weights: shape (parameters, cells), the unnormalised probability of each cell.
    """

    def __init__(self, problem: LeastSquaresProblem, rng: np.random.Generator) -> None:
        self.problem, self.rng = problem, rng
        self.low, self.high = problem.low[problem.nonlinear], problem.high[problem.nonlinear]
        x_exponent = np.abs(np.log10(np.abs(problem.x).max() or 1.0))
        max_exponent = int(min(max(_MIN_DECADES, 3 * x_exponent + 6), 100))
        magnitudes = 10.0 ** np.arange(-max_exponent, max_exponent + 1)
        quantiles = np.quantile(problem.x, np.linspace(0, 1, _LOCATION_QUANTILES), axis=1).T
        margin = 0.2 * (quantiles[:, -1:] - quantiles[:, :1])
        locations = np.hstack([quantiles[:, :1] - margin, quantiles, quantiles[:, -1:] + margin])
        grids = [magnitudes, -magnitudes, *locations]
        self.nodes, self.magnitude_count = np.concatenate(grids), len(magnitudes)
        self.is_cell = np.concatenate([np.arange(len(grid)) > 0 for grid in grids])[1:]
        self.weights = np.zeros((len(self.low), len(self.nodes) - 1))
        self.update_weights()
        self.update_weights()  # the second scan draws its base points from the weights of the first

    def draw_points(self, count: int) -> np.ndarray:
        rng = self.rng
        points = draw_from_data_scales(self.problem, count, rng)[:, self.problem.nonlinear]
        for column, weights in zip(points.T, self.weights, strict=True):
            if weights.any():
                rows = np.flatnonzero(rng.random(count) > _DATA_SCALE_FRACTION)
                cells = rng.choice(len(weights), len(rows), p=weights / weights.sum())
                start, end, fraction = self.nodes[cells], self.nodes[cells + 1], rng.random(len(cells))
                is_logarithmic = cells < 2 * self.magnitude_count
                column[rows] = np.where(
                    is_logarithmic, start * 10**fraction, start + (end - start) * fraction
                )
        return _redraw_out_of_bounds(points, self.low, self.high, rng)

    def perturb_points(self, points: np.ndarray) -> np.ndarray:
        """Return `points` shifted by about a tenth of the range of x, or scaled by about 30%."""
        x, steps = self.problem.x[0], self.rng.normal(size=points.shape)
        is_location = (x[0] < points) & (points < x[-1]) & (self.rng.random(points.shape) < 0.5)
        return np.where(is_location, points + 0.1 * steps * (x[-1] - x[0]), points * np.exp(0.3 * steps))

    def set_cancelling_pairs(self, points: np.ndarray) -> None:
        """Set two parameters of each point, in place, to cancel at some x, as in exp(b - k * year)."""
        rng, x, count = self.rng, self.problem.x[0], len(points)
        rate = rng.choice([-1, 1], count) * 10 ** rng.uniform(0, 1.7, count) / np.ptp(x)
        intercept = rng.choice([-1, 1], count) * rate * rng.choice(x, count)
        first, second = rng.random(points.shape).argsort(axis=1).T[:2]
        points[np.arange(count), first] = np.where(rng.random(count) < 0.7, rate, 1 / rate)
        points[np.arange(count), second] = np.where(rng.random(count) < 0.7, intercept, np.exp(intercept))

    def update_weights(self) -> None:
        """Scan each parameter over the grid, with the others drawn from the current weights."""
        thinned, dimension = self.problem.thin_rows(_SENSITIVITY_ROWS), len(self.low)
        pool, half = self.draw_points(20 * _BASE_POINTS), self.magnitude_count
        for k in range(dimension):
            base_points = pool[_rank_by_sensitivity(thinned, pool, k)][: _BASE_POINTS if dimension > 1 else 1]
            points = np.repeat(base_points[:, None], len(self.nodes), axis=1)
            points[:, :, k] = np.clip(self.nodes, self.low[k], self.high[k])
            shapes = _compute_shapes(thinned, points.reshape(-1, dimension))
            shapes = shapes.reshape(len(shapes), *points.shape[:2], -1)
            changes = _compute_shape_distance(shapes[:, :, 1:], shapes[:, :, :-1]) * self.is_cell
            _zero_aliased_decades(changes[:, : half - 1])
            _zero_aliased_decades(changes[:, half : 2 * half - 1])
            self.weights[k] = 0.3 * self.weights[k] + changes.sum(axis=0)
            pool[:, k] = self.draw_points(len(pool))[:, k]


def _rank_by_sensitivity(problem: LeastSquaresProblem, points: np.ndarray, index: int) -> np.ndarray:
    """Return the order of `points` by decreasing sensitivity of the shape to the parameter at `index`."""
    perturbed = points.copy()
    perturbed[:, index] = np.roll(points[:, index], 1)
    shapes = _compute_shapes(problem, np.vstack([points, perturbed]))
    distances = _compute_shape_distance(shapes[:, : len(points)], shapes[:, len(points) :])
    return np.argsort(-np.minimum(distances, 0.3), kind="stable")


def _compute_shapes(problem: LeastSquaresProblem, points: np.ndarray) -> np.ndarray:
    """Return each term of the curve centred and normalised; shape (terms, points, rows)."""
    offset, terms = problem.compute_basis(points)
    if has_offset := (np.abs(offset) > 0).any():
        terms = np.concatenate([terms, offset[None]])
    # Means are matrix products, which are several times faster than reductions along a short axis.
    mean_weights = np.full(terms.shape[-1], 1 / terms.shape[-1])
    shapes = terms / (np.abs(terms) @ mean_weights)[..., None]
    shapes -= (shapes @ mean_weights)[..., None]
    norms = np.sqrt(dot_rows(shapes, shapes))
    shapes *= np.where(norms > 1e-9, 1 / norms, np.nan)[..., None]
    if has_offset:  # no linear parameter scales the offset, so encode its magnitude relative to y as an angle
        angle = np.arctan(np.abs(offset).max(axis=-1) / (np.abs(problem.y).max() or 1.0))
        magnitude = np.zeros_like(offset)
        magnitude[:, 0], magnitude[:, -1] = np.cos(angle), np.sin(angle)
        shapes = np.concatenate([shapes, magnitude[None]])
    return shapes


def _compute_shape_distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the sine of the angle between two shapes, maximised over the curve's terms."""
    sines = np.sqrt(np.fmax(1 - dot_rows(a, b) ** 2 - 1e-12, 0))
    return sines.max(axis=0, initial=0)


def _zero_aliased_decades(changes: np.ndarray) -> None:
    """Keep only the lowest `_FREQUENCY_DECADES` of a frequency, which changes the shape in every decade."""
    for row in np.flatnonzero(np.count_nonzero(changes > 0.1, axis=1) > 3 * _FREQUENCY_DECADES):
        is_period = changes[row, :3].max() > 0.1  # the smallest magnitudes are then the highest frequencies
        by_frequency = changes[row, ::-1] if is_period else changes[row]
        by_frequency[np.argmax(by_frequency > 0.3) + _FREQUENCY_DECADES :] = 0


def extract_residual_features(x: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return the locations of the largest residuals, and their dominant frequencies in the usual units."""
    smoothed = np.convolve(residuals, [1, 2, 3, 2, 1])[2:-2]
    locations = x[_find_peaks(np.abs(smoothed), 4)]
    frequencies = _find_dominant_frequencies(x, residuals)
    rates = np.outer([1, np.pi, 2 * np.pi], frequencies).ravel()
    return np.concatenate([locations, rates, 1 / frequencies, 0.5 / np.pi / frequencies])


def _find_dominant_frequencies(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the highest peaks of the periodogram, up to the Nyquist frequency of the median spacing."""
    spacings = np.diff(x)
    if not spacings.any():
        return np.empty(0)
    x_range = x[-1] - x[0]
    max_cycles = min(x_range / np.median(spacings[spacings > 0]) / 2, 16 * len(x))
    bin_count = 2 ** int(np.ceil(np.log2(16 * max_cycles + 16)))  # at least 16 bins per cycle
    binned = np.bincount(((x - x[0]) / x_range * bin_count).round().astype(int), y - y.mean())
    amplitudes = np.abs(np.fft.rfft(binned, 8 * bin_count))[: int(8 * max_cycles) + 2]
    return _find_peaks(amplitudes, 3) / 8 / x_range


def _find_peaks(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` highest local maxima."""
    peaks = np.flatnonzero((values[1:-1] > values[:-2]) & (values[1:-1] >= values[2:])) + 1
    return peaks[np.argsort(-values[peaks])[:count]]
