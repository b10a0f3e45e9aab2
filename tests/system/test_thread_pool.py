"""Concurrency, idle timeout and shutdown of the daemon thread pool."""

import threading

import pytest

from napari_biotensor.system import thread_pool
from napari_biotensor.system.thread_pool import DaemonThreadPool, run_in_background
from tests.support.servers import wait_until


def test_default_pool_runs_all_calls_concurrently():
    barrier = threading.Barrier(40, timeout=20)
    futures = [run_in_background(barrier.wait) for _ in range(40)]
    assert sorted(future.result() for future in futures) == list(range(40))


def test_future_raises_the_exception_of_its_call():
    with pytest.raises(ZeroDivisionError):
        run_in_background(lambda: 1 / 0).result()


def test_idle_threads_exit_and_later_calls_start_new_ones(monkeypatch):
    monkeypatch.setattr(thread_pool, "_IDLE_TIMEOUT", 0.01)
    pool = DaemonThreadPool("test")
    thread = pool.submit(threading.current_thread).result()
    wait_until(lambda: not thread.is_alive())
    assert pool.submit(lambda: 7).result(20) == 7


def test_bounded_pool_queues_calls_and_shutdown_cancels_them():
    pool = DaemonThreadPool("test", max_workers=2)
    release_event = threading.Event()
    futures = [pool.submit(release_event.wait, 20) for _ in range(5)]
    wait_until(lambda: futures[0].running() and futures[1].running())
    pool.shutdown(wait=False, cancel_futures=True)
    release_event.set()
    pool.shutdown()
    assert [future.cancelled() for future in futures] == [False, False, True, True, True]
    assert futures[0].result(0) and futures[1].result(0)
