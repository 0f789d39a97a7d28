import gc
import io
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

from posterity import InputError
from posterity import display as show
from posterity.display import Figure, Line, Panel, draw_figure, save_plot
from posterity.display.marks import compute_contour_levels

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # missing glyphs, collapsed layouts

X = np.linspace(1, 5, 9)
CURVE = Panel([Line(X, X**2, "square")], "A curve", "x", "y")
MARKUP = r"_$\frac$ 5 重量 काम"


def build_every_mark(y):
    labels = [f"{MARKUP} {n}" for n in range(9)]
    curves = [show.Bars(X, y), show.Band(X, 0, y), Line(X, y, MARKUP), show.Points(X, y, low=y, high=y)]
    return [
        Panel([*curves, show.Rule(x=y[0], label="rule")], MARKUP, MARKUP, MARKUP, xticks={2: MARKUP}),
        Panel([show.HeatMap(X, X, np.outer(y, X), masses=[0.5], label=MARKUP), show.Marker(2, y[0], "MLE")]),
        None,
        Panel([show.Intervals(labels, X, X / 2, X + y, observed=y)], xlog=True),
        Panel([show.SignedBars(labels, y - 2, MARKUP, "against")]),
        Panel([show.Matrix(np.outer(y[:2], X[:2]), labels[:2], labels[:2])]),
    ]


@pytest.mark.parametrize(
    ("suffix", "start", "y"),
    [("PNG", b"\x89PNG", X), ("svg", b"<?xml", X * np.inf), ("pdf", b"%PDF", X * 0)],
)
def test_every_mark_is_saved_and_nothing_else_changes(suffix, start, y, tmp_path):
    before = pyplot.get_fignums(), dict(matplotlib.rcParams)
    save_plot(tmp_path / f"plot.{suffix}", Figure(build_every_mark(y), 2, MARKUP))
    [written] = tmp_path.iterdir()
    assert written.read_bytes().startswith(start)
    assert (pyplot.get_fignums(), dict(matplotlib.rcParams)) == before


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.png, \.svg or \.pdf"):
        save_plot(tmp_path / "plot.csv", CURVE)


def test_one_panel_gives_axes_and_several_a_figure():
    ax = draw_figure(CURVE)
    assert (ax.get_title(), ax.figure) == ("A curve", pyplot.gcf())
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), X**2)
    corner = draw_figure(Figure([CURVE, None, CURVE, CURVE]))
    assert [ax.get_subplotspec().num1 for ax in corner.axes] == [0, 2, 3]


def test_results_drawn_on_the_same_axes_share_a_legend():
    ax = matplotlib.figure.Figure().subplots()
    assert draw_figure(CURVE, ax) is draw_figure(Panel([Line(X, X, "_line")]), ax) is ax
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["square", "_line"]
    with pytest.raises(InputError, match="2 panels"):
        draw_figure(Figure([CURVE, CURVE]), ax)


def test_headless_figures_do_not_accumulate():
    user_figure, kept = pyplot.figure(), draw_figure(CURVE)
    dropped = weakref.ref(draw_figure(CURVE).figure)
    draw_figure(CURVE)
    gc.collect()
    assert dropped() is None
    assert pyplot.fignum_exists(user_figure.number)
    kept.figure.savefig(io.BytesIO())
    pyplot.close(user_figure)


def test_dollars_are_shown_as_typed():
    content = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        draw_figure(CURVE._replace(xlabel=r"$5 to $6 \$")).figure.savefig(content, format="svg")
    assert r">$5 to $6 \$</text>" in content.getvalue()


def test_characters_without_a_font_stay_distinct():
    assert draw_figure(CURVE._replace(xlabel="\U000e0fff")).get_xlabel() == "<E0FFF>"


def test_contours_enclose_their_mass_on_uneven_axes():
    x, y = np.sinh(np.linspace(-2.5, 2.5, 301)), np.linspace(-6, 6, 280)
    z = np.exp(-0.5 * np.add.outer(x**2, y**2))
    # A round normal holds the mass m above the height 1 - m.
    np.testing.assert_allclose(compute_contour_levels(x, y, z, [0.5, 0.95]), [0.5, 0.05], rtol=0.01)


@pytest.mark.parametrize("ends", [(990, 1010), (3, 40), (1e-9, 1e9)])
def test_log_axes_have_a_few_ticks_at_any_span(ends):
    ticks = draw_figure(Panel([Line(ends, [0, 1])], xlog=True)).get_xticks()
    assert 3 <= np.count_nonzero((ticks >= ends[0]) & (ticks <= ends[1])) <= 12


@pytest.mark.parametrize("ends", [(1, 1e9), (1e6, 1e14), (1e7, 9e8), (1e8, 4e8), (1e-6, 1e6), (1e-40, 1e90)])
def test_log_ticks_do_not_overlap(ends):
    figure = draw_figure(Figure([Panel([Line(ends, [0, 1])], xlog=True)] * 3))
    figure.canvas.draw()
    low, high = figure.axes[0].get_xlim()
    shown = [text for text in figure.axes[0].get_xticklabels() if low <= text.get_position()[0] <= high]
    assert [float(text.get_text()) for text in shown] == pytest.approx([t.get_position()[0] for t in shown])
    boxes = [text.get_window_extent() for text in shown]
    assert len(boxes) >= 3
    assert all(left.x1 + 2 < right.x0 for left, right in pairwise(boxes))


def test_threads_render_the_same_image(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: save_plot(tmp_path / f"{n}.png", CURVE._replace(ylog=True)), range(3)))
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1


def test_long_labels_do_not_shrink_the_axes():
    panel = Panel([show.Intervals(["W" * 200, "b"], [1, 2], [0, 1], [2, 3])])
    figure = draw_figure(Figure([panel] * 3))
    figure.canvas.draw()
    assert all(ax.bbox.width > figure.dpi for ax in figure.axes)
