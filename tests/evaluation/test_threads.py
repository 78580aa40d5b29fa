import itertools
import threading

import cv2
import pytest

from robustgate.evaluation.threads import MOST_BYTES, in_turns, prefetch, single_threaded_libraries


def test_results_come_in_order_from_other_threads():
    made = list(prefetch(lambda n: (n, threading.current_thread()), range(20), workers=3))
    assert [n for n, _ in made] == list(range(20))
    assert threading.current_thread() not in {thread for _, thread in made}


def test_it_reads_only_a_little_ahead():
    jobs = itertools.count()
    stream = prefetch(str, jobs, workers=2)
    assert next(stream) == "0"
    assert next(jobs) == 5


def test_a_workers_error_reaches_the_consumer():
    with pytest.raises(ZeroDivisionError):
        list(prefetch(lambda n: 1 / n, [1, 0, 1], workers=2))


def test_the_callers_thread_settings_come_back():
    cv2.setNumThreads(3)
    with single_threaded_libraries():
        assert cv2.getNumThreads() == 1
    assert cv2.getNumThreads() == 3


@pytest.mark.parametrize(("share", "most"), [(0.3, 3), (0.5, 2), (7, 1)])
def test_large_jobs_wait_for_room_however_many_workers_there_are(share, most):
    sized, ahead = [], []

    def size(job):
        sized.append(job)
        return int(share * MOST_BYTES)

    for job in prefetch(lambda job: job, range(10), workers=8, size=size):
        ahead.append(sized[-1] - job)  # the last to be sized has not started
    assert max(ahead) == most


def test_in_turns_no_job_runs_while_the_consumer_does():
    started, finished = [], []

    def make(job):
        started.append(job)
        finished.append(job)
        return job

    for expected, job in enumerate(in_turns(make, range(20), workers=2)):
        assert job == expected
        assert len(started) == len(finished) == min(8 * (job // 8 + 1), 20)
    assert job == 19


@pytest.mark.parametrize(("share", "most"), [(0.3, 3), (0.5, 2), (7, 1)])
def test_a_turn_holds_only_as_many_large_jobs_as_fit(share, most):
    made = []
    jobs = in_turns(made.append, range(10), workers=8, size=lambda _: int(share * MOST_BYTES))
    assert max(len(made) - used for used, _ in enumerate(jobs)) == most
    assert sorted(made) == list(range(10))
