"""Fit a distribution to measurements: the MLE, the MAP, and each parameter's median and interval.

  posterity fit apples.csv --prior 'mu=normal(85,40)' --fix sigma=10
  posterity fit returns.csv --column hours --event failed --family weibull --quantile 0.1
  posterity fit wells.csv --family lognormal --mean --bound upper --by well --baseline north
  posterity fit studies.csv --column effect --fix sigma=se --pooled study --plot forest.png
  posterity fit seedlings.csv --formula 'height ~ week + (week | plant)' -o plants.csv
  posterity fit floods.csv --column flow --family gev --return-level 100 --report floods.html

Families: normal, lognormal, student_t, cauchy, laplace, logistic, gumbel, gev, gpd,
pearson3, log_pearson3, exponential, gamma, weibull, weibull3, loglogistic, beta, uniform,
poisson, negative_binomial, bernoulli, geometric, binomial, ordinal, categorical,
or scipy.stats.NAME.
"""

import argparse
from functools import partial
from math import isfinite

import numpy as np

from posterity.cli import data_options, estimands, fit_output, inputs, marginal_options, model_options
from posterity.cli.option_values import parse_assignments
from posterity.errors import InputError
from posterity.measurements.api.fitting import fit
from posterity.measurements.data.dataset import collect_columns
from posterity.measurements.model.building import build_specification

_MAX_GRID_POINTS = 1_000_000
_PLOT_KINDS = (
    "fit, probability, survival, return, likelihood, posterior, overlay, marginals, corner, sensitivity or "
    "overview; with --formula, also effects, coefficients or residuals; with random effects or --pooled, "
    "also caterpillar or forest"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    data_options.add_arguments(parser)
    add = parser.add_argument_group("the model").add_argument
    add("--family", metavar="F", help="normal by default, and gpd with --threshold")
    model_options.add_family_arguments(add)
    model_options.add_pooled_argument(add)
    add(
        "--lower-is-better", action="store_true", help="rank the lowest pooled groups or random effects first"
    )
    model_options.add_prior_argument(add)
    add("--grid", action="append", default=[], metavar="NAME=FROM:TO:N", help="the textbook method's axis")
    estimands.add_arguments(parser)
    marginal_options.add_arguments(parser)
    fit_output.add_arguments(parser, _PLOT_KINDS)
    inputs.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    estimands.check_arguments(args)
    marginal_options.check_arguments(args)
    data_options.check_arguments(args)
    fit_output.check_arguments(args)
    if args.lower_is_better and args.pooled is None and not any("|" in text for text in args.formula):
        raise InputError("--lower-is-better ranks pooled groups or random effects; add --pooled COLUMN")
    if args.lower_is_better and args.by is not None:
        raise InputError("--lower-is-better ranks the pooled groups of one fit; leave out --by")
    family = model_options.build_family(args.family or ("normal" if args.threshold is None else "gpd"), args)
    axes = parse_assignments(args.grid, "--grid", "mu=0:100:50")
    grid = {name: _parse_axis(text) for name, text in axes.items()}
    values, name, options = data_options.read_data(args)

    def list_free_parameters(named_priors: dict[str, str]) -> list[str]:
        if args.formula:
            raise InputError("with --formula, name each prior, or give flat alone")
        given = collect_columns(None, fixed=options["fixed"], pooled=options.get("pooled"))
        return build_specification(family, named_priors, given).free

    result = fit(
        values,
        family,
        priors=model_options.parse_priors(args.prior, list_free_parameters),
        grid=grid or None,
        **options,
    )
    fit_output.show_fit(
        args,
        result,
        name,
        partial(estimands.compute_estimands, args),
        estimands.parse_at_values(args, args.at),
    )


def _parse_axis(text: str) -> np.ndarray:
    try:
        first, last, *rest = text.split(":")
        (size,) = map(int, rest or ["50"])
        if 2 <= size <= _MAX_GRID_POINTS and isfinite(float(last) - float(first)):
            return np.linspace(float(first), float(last), size)
    except ValueError:
        pass
    raise InputError(
        f"cannot read the grid {text!r:.60}; write it like --grid mu=0:100:50, with 2 to "
        f"{_MAX_GRID_POINTS:,} points"
    )
