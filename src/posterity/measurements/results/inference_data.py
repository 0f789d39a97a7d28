"""A fit as ArviZ's inference data."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from posterity.belief.base import Seed, create_generator
from posterity.display.progress import with_progress
from posterity.errors import InputError, Message, NoAnswerError, Option, warn
from posterity.measurements.data.input_rows import InputRows
from posterity.measurements.data.summary import RowKind
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimands.latent.level_distribution import LevelDistribution
from posterity.measurements.estimands.latent.pooled_groups import format_level
from posterity.measurements.estimands.leave_one_out import collect_fitted_rows
from posterity.measurements.estimands.pointwise import Draws, PointwiseLikelihood

if TYPE_CHECKING:
    from xarray import DataTree

MAX_POINTWISE_VALUES = 50_000_000  # rows times draws; each of two arrays takes 8 bytes for one
_MAX_DRAWS = 10_000_000
_ROW = "row"


@with_progress("Drawing samples")
def build_inference_data(fit: Fitted, draws: int, chains: int, rng: Seed, pointwise: bool | None) -> DataTree:
    """Return the posterior and, unless `pointwise` is False, the groups that have a value for each row."""
    try:
        import arviz
    except ImportError:
        raise ImportError('to_arviz needs ArviZ; install it with: pip install "arviz"') from None
    if (
        not all(isinstance(n, int | np.integer) and n > 0 for n in (draws, chains))
        or draws * chains > _MAX_DRAWS
    ):
        raise InputError(
            f"draws and chains must be positive whole numbers, with a product of at most {_MAX_DRAWS:,}"
        )
    generator, rows = create_generator(rng), _collect_rows(fit, draws * chains, pointwise)
    with np.errstate(all="ignore"):
        sample = _draw_posterior(fit, draws * chains, generator)
        posterior, dims, coords = _list_posterior_variables(fit, sample)
        groups = {"posterior": posterior}
        if rows is not None:
            name = _make_names([_get_response_name(fit)], [*posterior, *coords])[0]
            groups |= _list_row_groups(PointwiseLikelihood(fit, rows), sample, name, generator)
            dims |= {variable: [_ROW] for group in list(groups.values())[1:] for variable in group}
    for group in groups.keys() - {"observed_data", "constant_data"}:
        groups[group] = {
            k: values.reshape(chains, draws, *values.shape[1:]) for k, values in groups[group].items()
        }
    return arviz.from_dict(groups, dims=dims, coords=coords)


def _collect_rows(fit: Fitted, draw_count: int, pointwise: bool | None) -> InputRows | None:
    try:
        if pointwise is False:
            return None
        if fit.n * draw_count > MAX_POINTWISE_VALUES:
            raise InputError(f"rows times draws may be at most {MAX_POINTWISE_VALUES:,}; give fewer draws")
        if (rows := collect_fitted_rows(fit)).summary.condensed:
            raise InputError("the fit keeps only a summary of so many rows; use cross_validate()")
        return rows
    except InputError as error:
        if pointwise:
            raise
        silence = " (", Option("pointwise", False), " asks for no more)"
        warn(
            [
                Message(
                    "the inference data hold only the posterior",
                    *silence,
                    ": ",
                    error.args[0],
                    code="no_rows",
                )
            ]
        )
        return None


def _draw_posterior(fit: Fitted, count: int, rng: np.random.Generator) -> Draws:
    weights = np.full(count, 1 / count)
    if not isinstance(joint := fit.joint_distribution, LevelDistribution):
        return Draws(fit.posterior.draw_samples(count, rng), weights)
    sample = joint.effects.points
    levels = rng.permutation(
        (np.arange(count) + rng.random()) / count
    )  # systematic, so that few points repeat
    indices = np.cumsum(sample.weights)[:-1].searchsorted(levels)
    return Draws(sample.coordinates[:, indices], weights, indices)


def _list_posterior_variables(
    fit: Fitted, sample: Draws
) -> tuple[dict[str, np.ndarray], dict[str, list[str]], dict[str, list[str]]]:
    """Return the variables, draws first; their other dimensions; and the labels along those."""
    variables, dims, coords = {}, {}, {}
    for name, axis in zip(_make_names(fit.parameters), fit.solution.axes.values(), strict=True):
        variables[name] = fit.model.coordinates[axis].u_to_value(fit.group_index, sample.points[axis])
    if isinstance(joint := fit.joint_distribution, LevelDistribution):
        for block in (block for block in joint.effects.blocks if block.grouping):
            labels = joint.effects.get_levels(block).labels
            if len(labels) * len(sample.weights) > MAX_POINTWISE_VALUES:
                continue
            scale = fit.model.batch.units.take(0).get_transform(block.parameter).scale
            effects = scale * joint.effects.draw_effects(block, np.arange(len(labels)), sample.indices)
            (dimension,) = _make_names([f"{block.name}_level"], variables)
            coords[dimension] = list(map(format_level, labels))
            for index, effect in enumerate(block.effect_names):
                (name,) = _make_names([f"r_{block.name}__{effect}"], variables)
                variables[name], dims[name] = effects[:, index].T, [dimension]
    return variables, dims, coords


def _list_row_groups(
    likelihood: PointwiseLikelihood, sample: Draws, name: str, rng: np.random.Generator
) -> dict[str, dict[str, np.ndarray]]:
    """A row with a weight is repeated, as ArviZ has no weights."""
    rows, specification = likelihood.rows, likelihood.fit.specification
    repeats, parts = rows.weights.astype(int), list(sample.split(rows.row_count))
    values = np.hstack(list(map(likelihood.compute_log_likelihoods, parts)))
    groups = {"log_likelihood": {name: values.T.repeat(repeats, axis=1)}}
    with suppress(NoAnswerError):  # the user's own density may have no distribution function
        replicates = PointwiseLikelihood(likelihood.fit, rows.expand_weights())
        parts = list(sample.split(replicates.rows.row_count))
        groups["posterior_predictive"] = {
            name: np.hstack([replicates.draw_replicates(p, rng) for p in parts]).T
        }
    blocks, origin = rows.summary.blocks, specification.threshold or 0.0
    # A count's lower limit is stored as exclusive.
    lows = {
        k: b.columns[0] + (specification.family.discrete and k[0] is not RowKind.EXACT)
        for k, b in blocks.items()
    }
    low = rows.gather({k: np.full(len(x), -np.inf) if k[0] is RowKind.BELOW else x for k, x in lows.items()})
    high = rows.gather(
        {
            k: np.full(b.size, np.inf) if k[0] is RowKind.ABOVE else b.columns[k[0].limit_count - 1]
            for k, b in blocks.items()
        }
    )
    low, high = (origin + limit.repeat(repeats) for limit in (low, high))
    groups["observed_data"] = {
        name: np.where(np.isinf(low), high, np.where(np.isinf(high), low, low / 2 + high / 2))
    }
    if (low < high).any():
        groups["constant_data"] = {f"{name}_low": low, f"{name}_high": high}
    return groups


def _get_response_name(fit: Fitted) -> str:
    specification = fit.specification
    if specification.curve:
        return specification.curve.y_label
    return specification.formulas.response.text if specification.formulas else "y"


def _make_names(names: Iterable[str], taken: Collection[str] = ()) -> list[str]:
    """Return distinct names that xarray accepts: it reads a slash as a path, and reserves the dimensions'."""
    names = list(names)
    used, made = {"chain", "draw", _ROW, *taken}, []
    for name in names:
        new = name.replace("/", "÷")
        while new in used or (new != name and new in names):
            new += "_"
        used.add(new)
        made.append(new)
    return made
