"""The limit on BLAS's threads."""

from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info, threadpool_limits

from terafit.learner.dataset.points.blas import serial_blas


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_fits_leave_blas_as_they_found_it(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    with threadpool_limits(2, "blas"):
        first, second = serial_blas(), serial_blas()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert 1 in blas_threads()
        second.__exit__(None, None, None)
        assert blas_threads() == {2}


def test_one_thread_may_set_the_limit_and_another_lift_it(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    before, limit = blas_threads(), serial_blas()
    with ThreadPoolExecutor(1) as other:
        for _ in range(2):
            limit.__enter__()
            other.submit(limit.__exit__).result()
            assert blas_threads() == before
            other.submit(limit.__enter__).result()
            assert 1 in blas_threads()
            limit.__exit__()
            assert blas_threads() == before
