"""The BLAS limit, the map over threads and the progress bar."""

import threading
from concurrent.futures import ThreadPoolExecutor

import nbformat
import pytest
import threadpoolctl
from nbclient import NotebookClient

from lqspherical.numerics.blas import limit_blas_threads
from lqspherical.numerics.parallel import map_in_threads

TIMEOUT_SECONDS = 30


def get_blas_thread_counts():
    return [x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"]


@pytest.fixture
def two_blas_threads():
    """Set from a thread that ends, since threadpoolctl ignores other threads while it lives."""

    def set_limits(limits):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(threadpoolctl.threadpool_limits, limits).result()

    original = threadpoolctl.threadpool_info()
    set_limits({"blas": 2})
    yield get_blas_thread_counts()
    set_limits(original)


@pytest.mark.parametrize("exit_order", [(0, 1), (1, 0)])
def test_overlapping_limits_from_two_threads_are_restored(two_blas_threads, exit_order):
    assert max(two_blas_threads) == 2
    entered = [threading.Event(), threading.Event()]
    released = [threading.Event(), threading.Event()]

    def hold_limit(index):
        with limit_blas_threads():
            entered[index].set()
            assert released[index].wait(TIMEOUT_SECONDS)

    with ThreadPoolExecutor(2) as pool:
        futures = []
        for index in range(2):
            futures.append(pool.submit(hold_limit, index))
            assert entered[index].wait(TIMEOUT_SECONDS)
        assert min(get_blas_thread_counts()) == 1
        for index in exit_order:
            released[index].set()
            futures[index].result()
        assert get_blas_thread_counts() == two_blas_threads


def test_the_map_keeps_the_order_and_stops_after_an_error():
    assert list(map_in_threads(lambda i: i * i, 50, cores=3)) == [i * i for i in range(50)]
    started = []

    def fail_at_five(index):
        started.append(index)
        return 1 / (index - 5)

    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(fail_at_five, 10_000, cores=2))
    assert len(started) < 100


def test_a_finished_progress_bar_leaves_no_widget_in_a_notebook():
    source = (
        "from lqspherical.numerics import parallel\n"
        "parallel.PROGRESS_DELAY_SECONDS = 0\n"
        "assert list(parallel.track_progress(range(5), 5)) == [0, 1, 2, 3, 4]"
    )
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    NotebookClient(notebook, timeout=300).execute()
    [output] = notebook.cells[0].outputs
    assert output.data == {"text/plain": ""}
