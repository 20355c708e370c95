import threading
import time

import pytest

from annserve.threads import spread


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("count", [0, 1, 50])
def test_results_keep_the_order_of_the_items(threads, count):
    before = threading.active_count()
    assert spread(lambda n: time.sleep(n % 3 / 1e4) or -n, iter(range(count)), threads) == [
        -n for n in range(count)
    ]
    assert threading.active_count() <= before


def test_all_the_threads_work_at_once():
    together = threading.Barrier(4, timeout=20)
    assert sorted(spread(lambda _: together.wait(), range(4), 4)) == [0, 1, 2, 3]


@pytest.mark.parametrize("in_caller", [True, False])
def test_a_failure_in_any_thread_is_raised_and_stops_the_rest(in_caller):
    caller, done = threading.current_thread(), []

    def work(item):
        if (threading.current_thread() is caller) == in_caller:
            raise KeyboardInterrupt
        time.sleep(0.01)
        done.append(item)

    with pytest.raises(KeyboardInterrupt):
        spread(work, range(2000), 2)
    assert len(done) < 1000
