"""Pages as HTML: a fragment for notebooks, and a self-contained report."""

import base64
from collections.abc import Sequence
from functools import cache

import jinja2

from posterity import __version__
from posterity.display.figures import Figure
from posterity.display.pages import Page, Sketch, Table, find_numeric_columns
from posterity.display.terminal import escape_controls

_MAX_REPORT_ROWS = 1_000
_SKETCH_WIDTH, _SKETCH_HEIGHT = 120, 22


def render_fragment(page: Page) -> str:
    """Return the page as an HTML fragment with scoped styles."""
    return _render(
        "fragment.html", page, [_build_table_context(table, table.max_rows) for table in page.tables]
    )


def render_report(page: Page, figures: Sequence[Figure]) -> str:
    """Return the page and its figures as a complete HTML document."""
    tables = [
        _build_table_context(table, table.max_rows and max(table.max_rows, _MAX_REPORT_ROWS))
        for table in page.tables
    ]
    images = [_build_image_context(figure) for figure in figures]
    return _render("report.html", page, tables, images=images, version=__version__)


def _render(template: str, page: Page, tables: list[dict[str, object]], **context: object) -> str:
    return _get_environment().get_template(template).render(page=page, tables=tables, **context)


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("posterity.display"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(escape_controls=escape_controls, polygon=_format_polygon)
    environment.globals.update(sketch_size=(_SKETCH_WIDTH, _SKETCH_HEIGHT))
    return environment


def _build_table_context(table: Table, limit: int | None) -> dict[str, object]:
    rows, footer = table.format_rows(limit)
    numeric = find_numeric_columns(rows, len(table.columns))
    return {
        "title": table.title,
        "columns": table.columns,
        "rows": rows,
        "footer": footer,
        "numeric": numeric,
    }


def _format_polygon(sketch: Sketch) -> str:
    """Return the vertices of the SVG polygon between the density and the bottom edge."""
    bins = sketch.compute_bins(_SKETCH_WIDTH // 5).tolist()
    vertices = (
        f"{5 * step + 2.5},{(1 - value) * (_SKETCH_HEIGHT - 1):.1f}" for step, value in enumerate(bins)
    )
    return f"2.5,{_SKETCH_HEIGHT} {' '.join(vertices)} {_SKETCH_WIDTH - 2.5},{_SKETCH_HEIGHT}"


def _build_image_context(figure: Figure) -> dict[str, str]:
    from posterity.display.plots import render_image

    names = [figure.title, *(panel.title or panel.xlabel for panel in figure.panels if panel)]
    return {
        "svg": base64.b64encode(render_image(figure, "svg")).decode(),
        "description": "; ".join(dict.fromkeys(filter(None, names))) or "Plot",
        "caption": figure.caption,
    }
