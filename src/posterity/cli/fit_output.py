"""The output of the commands that fit a model: one fit, or one per group."""

import argparse
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from math import isfinite
from typing import TYPE_CHECKING, Any

from posterity.belief import Belief, presentation
from posterity.belief.labelled import LabelledBeliefs
from posterity.cli import estimands, output
from posterity.cli.marginal_options import MarginalOutput, is_requested
from posterity.cli.option_values import parse_assignments, parse_positive_int
from posterity.columns import Label
from posterity.display import Cell, Figure, Page, Panel, Record, Table, format_number
from posterity.errors import InputError, Message, NoAnswerError
from posterity.measurements.data.rows import EXPOSURE
from posterity.measurements.estimands.latent.pooled_groups import RankDirection
from posterity.measurements.model.terms.random_effects import GROUP
from posterity.measurements.plots.multiple_fits import build_ranking_figure
from posterity.measurements.plots.pages import describe_range
from posterity.measurements.results.fit import Fit
from posterity.measurements.results.groups import Groups
from posterity.measurements.results.sensitivity import Sensitivity
from posterity.measurements.results.serialization import collect_warnings, tabulate_groups

if TYPE_CHECKING:
    import polars as pl

    from posterity.measurements.results.storage.writing import InputColumns

# Returns the posteriors of the requested estimands of a `Fit`; those of `Groups` are `LabelledBeliefs`.
type EstimandFunction = Callable[[Any], list[Any]]

_MAX_REPORT_ROWS = 1000


def add_arguments(parser: argparse.ArgumentParser, plot_kinds: str) -> None:
    """Add the options that `show_fit` reads."""
    estimands.add_level_arguments(parser)
    add = parser.add_argument
    add("--sensitivity", action="store_true", help="see whether another prior or grid would matter")
    add(
        "--cross-validate",
        action="store_true",
        help="predict each row from the others: the leave-one-out elpd",
    )
    add("--baseline", metavar="GROUP", help="with --by, set every other group against this one")
    add("--top", type=parse_positive_int, default=20, metavar="N", help="how many groups to print (20)")
    add(
        "-o", "--output", metavar="OUT.csv", help="write all groups or random effects, or else the parameters"
    )
    add("--save", metavar="OUT.model", help="write the fit, without its rows, for `posterity predict`")
    add("--plot-kind", metavar="KIND", help=f"{plot_kinds}; or a parameter")
    output.add_arguments(parser)


def check_arguments(args: argparse.Namespace) -> None:
    """Reject incompatible output options."""
    if args.save == "-":
        raise InputError("--save writes a binary file; give it a name")
    if args.plot_kind and not args.plot:
        raise InputError("--plot-kind chooses what --plot draws; add --plot OUT.png")
    if args.baseline is not None and args.by is None:
        raise InputError("--baseline names one of the groups; add --by COLUMN")


def show_fit(
    args: argparse.Namespace,
    result: Fit | Groups,
    name: str,
    compute_estimands: EstimandFunction,
    at: dict[str, Any],
) -> None:
    """Print or write `result` with its answers. `name` is that of the response, and `at` holds --at."""
    if args.save:
        result.write_model(args.save, name, _list_input_columns(args, result))
    if isinstance(result, Groups):
        _show_groups(args, result, name, compute_estimands, at)
    else:
        _show_single_fit(args, result, name, compute_estimands, at)


def _list_input_columns(args: argparse.Namespace, result: Fit | Groups) -> InputColumns:
    """Return the names of the columns that the fit's inputs were read from."""
    from posterity.measurements.results.storage.writing import InputColumns, list_input_columns

    options: dict[str, object] = {**parse_assignments(args.fix, "--fix", "sigma=10")}
    options |= {EXPOSURE: args.exposure, GROUP: getattr(args, "pooled", None)}
    known = result.analysis.specification.known_columns
    options |= {
        name: args.sigma
        for name in ("noise_sigma", "sigma")
        if name in known and getattr(args, "sigma", None)
    }
    columns = {
        name: text for name, text in options.items() if isinstance(text, str) and args.table.has_column(text)
    }
    return InputColumns({**list_input_columns(result.analysis).names, **columns}, args.by, args.time_unit)


def _show_single_fit(
    args: argparse.Namespace, fit: Fit, name: str, compute_estimands: EstimandFunction, at: dict[str, Any]
) -> None:
    level = estimands.get_level(args)
    if not fit.has_posterior:
        reason = fit.solution.posteriors.failures[fit.group_index]
        if reason.code == "no_failures" or not all(map(isfinite, [*fit.mle.values(), fit.log_likelihood])):
            raise NoAnswerError(reason)  # there is neither a posterior nor a point estimate
    answers: list[Belief] = compute_estimands(fit) if fit.has_posterior else []
    sensitivity = fit.sensitivity(compute_estimands) if args.sensitivity and fit.has_posterior else None
    marginal = (
        MarginalOutput.from_arguments(args, fit, at, level) if fit.has_posterior else MarginalOutput(level)
    )
    validation = fit.cross_validate() if args.cross_validate and fit.has_posterior else None
    better: RankDirection = "lower" if getattr(args, "lower_is_better", False) else "higher"

    def build_page() -> Page:
        top = _MAX_REPORT_ROWS if args.report else args.top
        page = fit.build_page(level, name=name, answers=answers, top=top, better=better)
        if fit.is_mixed and fit.has_posterior:  # the last tables list the levels of each factor
            count = len(fit.level_beliefs.factors)
            level_tables = [table._replace(max_rows=args.top) for table in page.tables[-count:]]
            page = page._replace(tables=[*page.tables[:-count], *level_tables])
        page = page._replace(
            tables=[*marginal.generate_tables(), *page.tables],
            notes=[*marginal.list_notes(), *page.notes],
            warnings=collect_warnings(page.warnings, [*answers, *marginal.beliefs]),
        )
        if validation:
            tables = [*page.tables, validation.build_table()]
            warnings = [*page.warnings, *validation.warnings]
            page = page._replace(tables=tables, warnings=warnings)
        if not sensitivity:
            return page
        extra = sensitivity.build_page()
        return page._replace(
            answer=Message(page.answer, " ", extra.answer),
            tables=[*page.tables, extra.tables[0]._replace(title="Sensitivity"), *extra.tables[1:]],
            notes=[*extra.notes, *page.notes],
        )

    def build_record() -> Record:
        record = fit.to_dict(level, answers, better=better) | marginal.to_dict()
        record["warnings"] = collect_warnings(record["warnings"], marginal.beliefs)
        record |= {"cross_validation": validation.to_dict()} if validation else {}
        return record | {"sensitivity": sensitivity.to_dict()} if sensitivity else record

    def build_figures() -> Iterator[Figure | Panel]:
        per_year = getattr(args, "per_year", None) or (1 if getattr(args, "return_level", None) else None)
        markers = {}
        if answers and hasattr(args, "above") and args.given is None and not fit.specification.columns:
            markers = {
                "quantile": args.quantile,
                "return_level": args.return_level,
                "limit": [*args.above, *args.below],
            }
        gallery = fit.build_gallery(
            name=name, level=presentation.to_central_level(level), per_year=per_year, **markers
        )
        if not args.plot_kind:  # --plot draws the first figure
            yield from marginal.generate_panels()
        yield from gallery.report(args.plot_kind)
        if args.plot_kind:
            yield from marginal.generate_panels()
        yield from (presentation.build_panel(answer, level) for answer in answers)
        if validation:
            yield validation.build_figure()
        if sensitivity:
            yield sensitivity.build_figure()

    def build_table() -> pl.DataFrame:
        if not (fit.is_mixed and fit.has_posterior):
            return fit.table(level)
        if fit.level_beliefs.formula_factors:
            return fit.get_random_effects(level=level)
        return fit.groups.table(level, better=better)

    if not output.write_table(args, build_table):
        output.show_result(args, build_page, build_record, build_figures)


def _show_groups(
    args: argparse.Namespace,
    groups: Groups,
    name: str,
    compute_estimands: EstimandFunction,
    at: dict[str, Any],
) -> None:
    labels, level = groups.labels, estimands.get_level(args)
    if not len(groups):
        raise InputError(Message(f"no group could be fitted; {labels[0]!r}: ", groups.failed[labels[0]]))
    answers: list[LabelledBeliefs] = compute_estimands(groups)
    quantiles = {answer.name: answer.compute_summary(level) for answer in answers}
    contrasts = [] if args.baseline is None else list(groups.compare_to(args.baseline, *answers).values())
    sensitivities = groups.sensitivity(compute_estimands) if args.sensitivity else {}
    validations = groups.cross_validate() if args.cross_validate else {}
    marginals = {
        label: MarginalOutput.from_arguments(args, fit, at, level)
        for label, fit in (groups.items() if is_requested(args) or args.test_terms else ())
        if fit.has_posterior
    }

    def build_page() -> Page:
        page = groups.build_page(level, name=name, top=args.top)
        if answers:
            first = answers[0]
            sentence = describe_range(
                f"The {first.name}", labels, *quantiles[first.name], percent=first.percent
            )
            page = page._replace(answer=groups.append_misfits(sentence))
        max_rows = _MAX_REPORT_ROWS if args.report else args.top
        tables = [answer.build_table(level, max_rows) for answer in answers]
        tables += [contrast.build_table(level, max_rows) for contrast in contrasts]
        if validations:
            table = next(iter(validations.values())).build_table()
            rows = [[str(label), *result.build_table().rows[0]] for label, result in validations.items()]
            tables.append(table._replace(columns=["group", *table.columns], rows=rows))
        if sensitivities:
            tables.append(_build_sensitivity_table(sensitivities))
        for label, marginal in islice(marginals.items(), max_rows):
            tables += [
                t._replace(title=f"{label}: {t.title}".rstrip(": ")) for t in marginal.generate_tables()
            ]
        return page._replace(
            tables=[*(table._replace(max_rows=args.top) for table in tables), *page.tables],
            warnings=collect_warnings(groups.warnings, answers),
        )

    def build_record() -> Record:
        record = groups.to_dict(level, answers, baseline=args.baseline)
        for group in record["groups"]:
            if group["group"] in marginals:
                group |= marginals[group["group"]].to_dict()
            if group["group"] in validations:
                group["cross_validation"] = validations[group["group"]].to_dict()
            if group["group"] in sensitivities:
                group["sensitivity"] = sensitivities[group["group"]].to_dict()
        return record

    def build_figures() -> list[Figure]:
        central_level = presentation.to_central_level(level)
        figures = [groups.build_figure(args.plot_kind, level=central_level, name=name)]
        if quantiles and not args.plot_kind:  # --plot draws the first figure
            figures.insert(
                int(groups.family == "curve"), build_ranking_figure(labels, quantiles, central_level)
            )
        for label, marginal in islice(marginals.items(), args.top):
            figures += [Figure([panel], title=str(label)) for panel in marginal.generate_panels()]
        return figures

    if not output.write_table(args, lambda: tabulate_groups(groups, level, answers, contrasts)):
        output.show_result(args, build_page, build_record, build_figures)


def _build_sensitivity_table(sensitivities: Mapping[Label, Sensitivity]) -> Table:
    """Return each group's largest shift under another prior or grid, in descending order."""
    largest = {
        label: max(sensitivity.rows, key=lambda row: 0.0 if row.note else row.shift)
        for label, sensitivity in sensitivities.items()
    }
    rows: list[list[Cell]] = [
        [str(label), row.parameter, row.change, format_number(row.shift, 0.1)]
        for label, row in sorted(largest.items(), key=lambda item: -item[1].shift)
    ]
    title = "Sensitivity: the largest shift in each group, in posterior sds"
    return Table(["group", "of", "under", "shift"], rows, title)
