import random

import pytest

from terafit.jobs.failure_detector import LinkFailureDetector, StragglerDetector
from terafit.jobs.scheduler import Scheduler, WorkerState, balance, host_key
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo


def splits_of(sizes, hosts=lambda index: ()):
    return [Split(i, FileInfo(f"/{i}", size, ""), 0, size, hosts(i)) for i, size in enumerate(sizes)]


def worker(task):
    return WorkerState(task, frozenset([f"node{task}"]))


def simulate(scheduler, rates, inject_fault=lambda now: None, awaited=lambda now: 0):
    """Reads at each task's rate, in steps of a second, until all is owned. Returns the time taken."""
    for now in range(100_000):
        inject_fault(now)
        for each in scheduler.workers:
            if reading := each.reading:
                reading.done_bytes += rates(each.task)
                if reading.is_superseded:
                    scheduler.abort(each)
                elif reading.done_bytes >= reading.split.size:
                    scheduler.commit(each, 1, now)
        scheduler.assign(now, awaited(now))
        if not scheduler.unowned:
            return now
    raise AssertionError("some splits never got an owner")


def scheduler_of(splits, workers, tasks, delay=0.5):
    scheduler = Scheduler(splits, workers, delay)
    for task in range(tasks):
        scheduler.workers.append(worker(task))
    return scheduler


def test_a_fixed_assignment_is_balanced_by_bytes_and_in_input_order():
    shares = balance(splits_of([10, 90, 20, 30, 50, 100]), 3)
    assert [[split.size for split in share] for share in shares] == [[100], [10, 90], [20, 30, 50]]


@pytest.mark.parametrize("seed", range(300))
def test_every_split_gets_one_owner_whatever_happens(seed):
    rng = random.Random(seed)
    workers, delay = rng.randint(1, 6), rng.choice([None, 0.5])
    splits = splits_of(
        [rng.randint(1, 500) for _ in range(rng.randrange(25))],
        lambda _: (f"node{rng.randrange(9)}",),
    )
    scheduler = scheduler_of(splits, workers, rng.randint(1, workers + 2), delay)
    rates = [rng.choice([1, 20, 20, 30]) for _ in range(9)]

    def inject_fault(now):
        if now < 60 and rng.random() < 0.2:
            victim = rng.choice(scheduler.workers)
            match rng.choice(["die", "retry", "fail", "exclude"]):
                case "die" if len(scheduler.workers) > 1:
                    scheduler.remove(victim)
                case "retry":
                    scheduler.remove(victim)
                    scheduler.workers.append(worker(victim.task))
                case "fail":
                    scheduler.abort(victim)
                case "exclude" if not victim.reading:
                    scheduler.exclude(victim)

    simulate(
        scheduler,
        rates.__getitem__,
        inject_fault,
        lambda now: max(workers - len(scheduler.workers), 0) * (now < 20),
    )
    assert sorted(split.index for member in scheduler.tree_members() for split in member.splits) == list(
        range(len(splits))
    )
    assert scheduler.tree_members()
    assert scheduler.done_bytes == scheduler.total_bytes


@pytest.mark.parametrize("workers", [2, 3, 8, 50])
@pytest.mark.parametrize("splits_each", [1, 4, 20])
def test_a_reader_ten_times_slower_costs_at_most_two_and_a_half_times(workers, splits_each):
    splits = splits_of([1000] * workers * splits_each)
    healthy = simulate(scheduler_of(splits, workers, workers + 1), lambda _: 10)
    scheduler = scheduler_of(splits, workers, workers + 1)
    assert simulate(scheduler, lambda task: 10 if task else 1) <= 2.5 * healthy
    assert scheduler.workers[0] not in scheduler.tree_members()


def test_healthy_readers_get_no_speculative_attempt_and_the_spare_stands_by():
    scheduler = scheduler_of(splits_of([1000] * 12), 3, 4)
    simulate(scheduler, [10, 14, 19, 10].__getitem__)
    assert [(len(each.splits), each.excluded) for each in scheduler.workers] == [(4, False)] * 3 + [
        (0, False)
    ]


def test_local_blocks_come_first_and_a_share_is_kept_for_a_latecomer():
    splits = splits_of([100] * 12, lambda index: (f"NODE{index % 3}.example.com",))
    scheduler = scheduler_of(splits, 3, 2)
    simulate(
        scheduler,
        lambda _: 50,
        lambda now: now == 99 and scheduler.workers.append(worker(2)),
        lambda now: int(now < 99),
    )
    for each in scheduler.workers:
        assert [split.index for split in each.splits] == list(range(each.task, 12, 3))
    assert host_key("10.0.0.1") != host_key("10.0.0.2")


def test_the_end_whose_links_keep_failing_is_excluded():
    links, (good, other, bad) = LinkFailureDetector(), map(worker, range(3))
    assert links.record(good, bad) is None
    assert links.record(other, bad) is bad
    assert links.is_excluded(worker(2)) and not links.is_excluded(worker(1))
    links.reset_counts()
    assert links.record(good, bad) is None


def test_only_a_rank_that_is_slow_for_its_bytes_round_after_round_is_reported():
    ranks = [
        WorkerState(task, frozenset(), input_bytes=size)
        for task, size in enumerate([100, 100, 100, 900, 100])
    ]
    rounds, reports = StragglerDetector(5), []
    for number in range(4):
        for rank, seconds in zip(ranks, [1, 1, 20 * (number == 0), 9, 6], strict=True):
            reports += rounds.record(number, rank, seconds if number else max(seconds, 1))
    assert reports and {rank for rank, _ in reports} == {ranks[4]}
