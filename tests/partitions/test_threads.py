import threading

import numpy as np
import pytest

from posterity.partitions import get_core_count, imap_in_threads


def test_results_keep_their_order_and_an_iterator_is_read_with_bounded_prefetch():
    items = iter(range(1000))
    results = imap_in_threads(lambda item: item * item, items)
    assert [next(results) for _ in range(3)] == [0, 1, 4]
    assert next(items) <= 4 + get_core_count()


def test_threads_inherit_numpys_settings_and_start_no_more_threads():
    def inner(_):
        return set(imap_in_threads(lambda _: threading.get_ident(), range(5))) == {threading.get_ident()}

    assert all(imap_in_threads(inner, range(5)))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        list(imap_in_threads(np.log, [1.0, 0.0, 2.0]))
