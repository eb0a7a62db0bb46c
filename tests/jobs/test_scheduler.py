import random

import pytest

from terafit.jobs.failure_detector import BrokenLinks, SlowRounds
from terafit.jobs.scheduler import Dealer, Reader, balance, host_key
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo


def splits_of(sizes, hosts=lambda index: ()):
    return [Split(i, FileInfo(f"/{i}", size, ""), 0, size, hosts(i)) for i, size in enumerate(sizes)]


def reader(task):
    return Reader(task, frozenset([f"node{task}"]))


def simulate(dealer, rates, upset=lambda now: None, awaited=lambda now: 0):
    """Reads at each task's rate, in steps of a second, until all is owned. Returns the time taken."""
    for now in range(100_000):
        upset(now)
        for each in dealer.readers:
            if reading := each.reading:
                reading.done_bytes += rates(each.task)
                if reading.beaten:
                    dealer.give_up(each)
                elif reading.done_bytes >= reading.split.size:
                    dealer.finish(each, 1, now)
        dealer.deal(now, awaited(now))
        if not dealer.unowned:
            return now
    raise AssertionError("the deal never ended")


def dealer_of(splits, workers, tasks, lag=0.5):
    dealer = Dealer(splits, workers, lag)
    for task in range(tasks):
        dealer.add(reader(task))
    return dealer


def test_a_fixed_deal_is_balanced_by_bytes_and_in_input_order():
    shares = balance(splits_of([10, 90, 20, 30, 50, 100]), 3)
    assert [[split.size for split in share] for share in shares] == [[100], [10, 90], [20, 30, 50]]


@pytest.mark.parametrize("seed", range(300))
def test_every_split_gets_one_owner_whatever_happens(seed):
    chance = random.Random(seed)
    workers, lag = chance.randint(1, 6), chance.choice([None, 0.5])
    splits = splits_of(
        [chance.randint(1, 500) for _ in range(chance.randrange(25))],
        lambda _: (f"node{chance.randrange(9)}",),
    )
    dealer = dealer_of(splits, workers, chance.randint(1, workers + 2), lag)
    rates = [chance.choice([1, 20, 20, 30]) for _ in range(9)]

    def upset(now):
        if now < 60 and chance.random() < 0.2:
            victim = chance.choice(dealer.readers)
            match chance.choice(["die", "retry", "fail", "bench"]):
                case "die" if len(dealer.readers) > 1:
                    dealer.remove(victim)
                case "retry":
                    dealer.remove(victim)
                    dealer.add(reader(victim.task))
                case "fail":
                    dealer.give_up(victim)
                case "bench" if not victim.reading:
                    dealer.bench(victim)

    simulate(dealer, rates.__getitem__, upset, lambda now: max(workers - len(dealer.readers), 0) * (now < 20))
    assert sorted(split.index for member in dealer.members() for split in member.held) == list(
        range(len(splits))
    )
    assert dealer.members()
    assert dealer.done_bytes == dealer.total_bytes


@pytest.mark.parametrize("workers", [2, 3, 8, 50])
@pytest.mark.parametrize("splits_each", [1, 4, 20])
def test_a_reader_ten_times_slower_costs_at_most_two_and_a_half_times(workers, splits_each):
    splits = splits_of([1000] * workers * splits_each)
    healthy = simulate(dealer_of(splits, workers, workers + 1), lambda _: 10)
    dealer = dealer_of(splits, workers, workers + 1)
    assert simulate(dealer, lambda task: 10 if task else 1) <= 2.5 * healthy
    assert dealer.readers[0] not in dealer.members()


def test_healthy_readers_are_not_raced_and_the_spare_stands_by():
    dealer = dealer_of(splits_of([1000] * 12), 3, 4)
    simulate(dealer, [10, 14, 19, 10].__getitem__)
    assert [(len(each.held), each.benched) for each in dealer.readers] == [(4, False)] * 3 + [(0, False)]


def test_local_blocks_come_first_and_a_share_is_kept_for_a_latecomer():
    splits = splits_of([100] * 12, lambda index: (f"NODE{index % 3}.example.com",))
    dealer = dealer_of(splits, 3, 2)
    simulate(dealer, lambda _: 50, lambda now: now == 99 and dealer.add(reader(2)), lambda now: int(now < 99))
    for each in dealer.readers:
        assert [split.index for split in each.held] == list(range(each.task, 12, 3))
    assert host_key("10.0.0.1") != host_key("10.0.0.2")


def test_the_end_that_keeps_breaking_links_is_the_culprit():
    links, (good, other, bad) = BrokenLinks(), map(reader, range(3))
    assert links.culprit(good, bad) is None
    assert links.culprit(other, bad) is bad
    assert links.has_convicted(reader(2)) and not links.has_convicted(reader(1))
    links.forgive()
    assert links.culprit(good, bad) is None


def test_only_a_rank_that_is_slow_for_its_bytes_round_after_round_is_reported():
    ranks = [
        Reader(task, frozenset(), held_bytes=size) for task, size in enumerate([100, 100, 100, 900, 100])
    ]
    rounds, reports = SlowRounds(5), []
    for number in range(4):
        for rank, seconds in zip(ranks, [1, 1, 20 * (number == 0), 9, 6], strict=True):
            reports += rounds.record(number, rank, seconds if number else max(seconds, 1))
    assert reports and {rank for rank, _ in reports} == {ranks[4]}
