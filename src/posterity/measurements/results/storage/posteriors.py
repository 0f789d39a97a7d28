"""One group's estimates and posterior as JSON and arrays, and back."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import special

from posterity.belief import Belief
from posterity.belief.segments import Segments
from posterity.belief.tabulated import BOUNDARY_COORDINATE, Tabulated
from posterity.container import require
from posterity.distributions.hooks import Regularity
from posterity.distributions.links import REAL, Link
from posterity.errors import Message
from posterity.inference.optimization import OptimizationResult
from posterity.measurements.estimands.fitted import Fitted
from posterity.measurements.estimation.maximum import Estimates, Maximum
from posterity.measurements.model.coordinates import Coordinate
from posterity.measurements.model.curve_family import CurveFamily
from posterity.measurements.model.model import Model
from posterity.measurements.model.specification import Specification
from posterity.measurements.model.units import Units
from posterity.measurements.results.storage.arrays import ArrayStore, read_points, write_points
from posterity.measurements.results.storage.data_summaries import StoredDataSummary, encode_data_summary
from posterity.measurements.results.storage.effects import StoredEffects, decode_blocks, encode_blocks
from posterity.measurements.results.storage.stored import (
    StoredBatch,
    StoredModel,
    StoredPosterior,
    StoredPrior,
    StoredSolution,
)
from posterity.measurements.results.storage.values import (
    Json,
    check_type,
    decode_number,
    decode_texts,
    decode_value,
    encode_value,
)

# The normal scores of a marginal's stored quantiles. They include those of the 95% interval.
MARGINAL_SCORES = np.union1d(np.arange(-140, 141) / 20, special.ndtri([0.025, 0.975]))
_VALUES_PER_POINT = 256  # the draws of random effects that are stored, over the points of the coefficients
_ESTIMATES = ("mle", "se", "map")


def encode_solution(fit: Fitted, store: ArrayStore, max_points: int) -> Json:
    """Return the JSON of one fit, and add its arrays to `store`."""
    model, index = fit.model, fit.group_index
    coordinates = [model.coordinates[axis] for axis in fit.solution.axes.values()]
    curve, parameters = fit.specification.curve, []
    for coordinate in coordinates:
        estimates = {key: getattr(fit, key)[coordinate.name] for key in _ESTIMATES}
        entry = {"prior": coordinate.describe_prior(index), "range": list(coordinate.link), **estimates}
        parameters.append({key: encode_value(value) for key, value in entry.items()})
    predictors = {name: model.batch.collect_column(name) for name in (curve.predictors if curve else ())}
    # The units only keep the arithmetic well scaled. Unrounded, either may be one of the fitted values.
    origin, unit = float(model.batch.units.origin[index]), float(f"{model.batch.units.unit[index]:.1e}")
    is_heavy_tailed = model.family.regularity is Regularity.HEAVY_TAILED
    encoded = {
        "n": float(fit.n),
        "n_below_threshold": float(model.batch.n_below_threshold[index]),
        "origin": round(origin / unit) * unit,
        "unit": unit,
        "ranges": {name: [float(x.min()), float(x.max())] for name, x in predictors.items() if x is not None},
        "log_likelihood": encode_value(fit.log_likelihood),
        "log_evidence": encode_value(fit.log_evidence),
        "warnings": encode_value(list(fit.warnings)),
        "parameters": parameters,
        "data_summary": encode_data_summary(fit.data_summary),
        "tie_power": encode_value(model.tie_power[index] if is_heavy_tailed else 0.0),
        "blocks": encode_blocks(fit, store, _VALUES_PER_POINT * max_points),
        "failure": encode_value(fit.solution.posteriors.failures.get(index)),
    }
    if fit.has_posterior:
        marginals = [
            fit.joint_distribution.compute_marginal_with_tails(axis) for axis in fit.solution.axes.values()
        ]
        for entry, marginal in zip(parameters, marginals, strict=True):
            entry["tail_indices"] = encode_value(list(marginal.get_tail_indices()))
        store.write("scores", MARGINAL_SCORES)
        store.write("quantiles", np.array(list(map(_tabulate_marginal, marginals, coordinates, strict=True))))
        write_points(store, fit, *fit.posterior.get_dense_sample(max_points))
    return encoded


def decode_solution(
    encoded: Json, store: ArrayStore, specification: Specification, group: int
) -> StoredSolution:
    """Return the solution of the group with the index `group`."""
    entries = dict(zip(specification.priors, encoded["parameters"], strict=True))
    priors = {
        name: StoredPrior(check_type(entry["prior"], str, "a prior"), _decode_range(entry["range"]))
        for name, entry in entries.items()
    }
    size, size_below, origin, unit = (
        np.array([decode_number(encoded[key], key, low, 1e300)])
        for key, low in (("n", 1e-300), ("n_below_threshold", 0), ("origin", -1e300), ("unit", 1e-300))
    )
    ranges = {
        name: np.array([decode_number(limit, "a range", -1e300, 1e300) for limit in (low, high)])
        for name, (low, high) in encoded["ranges"].items()
    }
    specification, levels = decode_blocks(encoded["blocks"], store, specification)
    batch = StoredBatch(np.array([group]), size, size_below, Units(origin, unit), ranges, levels)
    if isinstance(family := specification.family, CurveFamily):
        random_arguments = {block.parameter.name for block in specification.latent_blocks}
        family = family.standardize_arguments({}, batch.units.take(0), random_arguments)
        specification = replace(specification, family=family)
    tie_power = decode_number(encoded["tie_power"], "tie_power")
    model = StoredModel(replace(specification, priors=dict(priors)), batch, tie_power)
    require(
        all(c.link == priors[c.name].support for c in model.coordinates), "a range is not its parameter's"
    )

    posterior: StoredPosterior | Message
    if encoded["failure"] is None:
        posterior = _decode_posterior(entries, store, model)
        points, weights = posterior.joint.get_quadrature_rule()
        center = points @ weights
    else:
        failure, center = decode_value(encoded["failure"]), np.zeros(len(entries))
        posterior = (
            failure if isinstance(failure, Message) else Message(check_type(failure, str, "a failure"))
        )
    mle, se, mode = (
        np.array([[decode_number(entries[name][key], key) for name in model.names]]) for key in _ESTIMATES
    )
    log_likelihood = np.array([decode_number(encoded["log_likelihood"], "the log likelihood")])
    converged = np.zeros(1, int), np.zeros(mle.shape)
    estimates = Estimates(
        Maximum(mle, se, np.nan * mle, log_likelihood, *converged),
        Maximum(mode, se, np.nan * mle, log_likelihood, *converged),
        OptimizationResult(center[None], log_likelihood, np.eye(len(center))[None], *converged),
        {},
    )
    log_evidence = encoded["log_evidence"] and decode_number(encoded["log_evidence"], "the log evidence")
    warnings = decode_texts(encoded["warnings"], "a warning")
    data_summary = StoredDataSummary(encoded["data_summary"], specification)
    return StoredSolution(model, estimates, posterior, warnings, log_evidence, data_summary)


def _tabulate_marginal(marginal: Belief, coordinate: Coordinate) -> np.ndarray:
    limit = 1e300 if coordinate.link == REAL else BOUNDARY_COORDINATE
    values = np.clip(marginal.ppf_at_scores(MARGINAL_SCORES), *coordinate.link)
    quantiles = np.maximum.accumulate(np.clip(coordinate.link.to_coordinate(values), -limit, limit))
    if quantiles[0] == quantiles[-1]:  # all values round to one, as a correlation of nearly 1 may
        quantiles = quantiles + np.spacing(np.abs(quantiles)) * np.arange(len(quantiles))
    return quantiles


def _decode_range(encoded: Json) -> Link:
    low, high = (decode_number(limit, "a range") for limit in encoded)
    require(low < high, "a range is empty")
    return Link(low, high)


def _decode_posterior(entries: Mapping[str, Json], store: ArrayStore, model: Model) -> StoredPosterior:
    scores = store.read("scores", None)
    quantiles = store.read("quantiles", len(entries), len(scores))
    require((np.diff(scores) > 0).all() and (np.diff(quantiles) >= 0).all(), "the quantiles do not increase")
    by_name, marginals = dict(zip(entries, quantiles, strict=True)), []
    for coordinate in model.coordinates:
        name, link = coordinate.name, coordinate.link
        left, right = (decode_number(index, "a tail index", 0) for index in entries[name]["tail_indices"])
        marginals.append(
            Tabulated(_build_segments(by_name[name], scores), link, tail_indices=(left, right), name=name)
        )
    has_effects = any(block.effect_names for block in model.specification.latent_blocks)
    return StoredPosterior(
        read_points(store, model), marginals, StoredEffects(model, store) if has_effects else None
    )


def _build_segments(quantiles: np.ndarray, scores: np.ndarray) -> Segments:
    """Quantiles that coincide, as they do on a bound, give their mass to the adjacent segment."""
    knots, first = np.unique(quantiles, return_index=True)
    require(len(knots) > 1, "a marginal has no width")
    edges = np.array([-np.inf, *scores[first[1:-1]], np.inf])
    masses = np.where(edges[1:] < 0, np.diff(special.ndtr(edges)), -np.diff(special.ndtr(-edges)))
    return Segments.from_masses(knots, masses)
