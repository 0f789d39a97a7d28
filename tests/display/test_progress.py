import io
import sys
import time
import warnings

import pytest

import posterity as po
from posterity.display import progress, show_progress

TIMEOUT_SECONDS = 30


def replace_stderr(monkeypatch, *, is_terminal, delay):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
    monkeypatch.setenv("TERM", "xterm")
    return stream


def wait_until_shown(stream, text):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while text not in stream.getvalue():
        assert time.monotonic() < deadline, stream.getvalue()
        time.sleep(0.01)


def test_nested_tasks_share_one_display_and_markup_stays_text(monkeypatch):
    stream = replace_stderr(monkeypatch, is_terminal=True, delay=0)
    with show_progress("Fitting"), show_progress("Inner"), show_progress("[red]Reading", 10) as advance:
        advance(5)
        wait_until_shown(stream, "50%")
    assert "Fitting" in stream.getvalue() and "[red]Reading" in stream.getvalue()
    assert "Inner" not in stream.getvalue()
    assert sys.stderr is stream


@pytest.mark.parametrize(("is_terminal", "delay"), [(True, 60), (False, 0)])
def test_quick_or_redirected_work_prints_nothing(monkeypatch, is_terminal, delay):
    stream = replace_stderr(monkeypatch, is_terminal=is_terminal, delay=delay)
    with show_progress("Reading", 10) as advance:
        advance(5)
        time.sleep(0.05)
    assert stream.getvalue() == ""


def test_a_slow_fit_shows_progress_and_an_error_ends_it(monkeypatch):
    stream = replace_stderr(monkeypatch, is_terminal=True, delay=0.01)

    def logpdf(x, location):
        wait_until_shown(stream, "Fitting")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        po.fit([1.0, 2.0, 4.0], logpdf, priors={"location": "uniform(0, 5)"})
    assert sys.stderr is stream


def test_a_warning_is_attributed_to_the_caller():
    with warnings.catch_warnings(record=True, action="always") as caught:
        po.fit([0] * 60 + [40] * 60, "poisson")
    assert {warning.filename for warning in caught} == {__file__}
