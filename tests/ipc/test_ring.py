import multiprocessing
import time
from contextlib import closing

import numpy as np
import pytest

from rtvoice.ipc.ring import Overrun, Ring
from tests.support import children

spawn = multiprocessing.get_context("spawn")


@pytest.fixture
def ring():
    with closing(Ring.create(4096)) as ring:
        yield ring


def test_reads_match_writes_across_many_wraps(ring):
    chance = np.random.default_rng(0)
    for _ in range(500):
        start, count = ring.end, int(chance.integers(0, 3000))
        assert ring.write(children.pattern(start, count)) == start + count
        assert np.array_equal(ring.read(start, ring.end), children.pattern(start, count))


def test_an_overrun_is_reported_early_and_with_its_length(ring):
    ring.write(children.pattern(0, 5000))
    with pytest.raises(Overrun) as overrun:
        ring.read(1000, 5000)
    assert overrun.value.lost == 5000 - 4096 + 512 - 1000
    assert len(ring.read(1000 + overrun.value.lost, 5000)) == 4096 - 512


def test_a_copy_does_not_change_later(ring):
    copy = ring.read(0, ring.write(children.pattern(0, 100)))
    ring.write(np.zeros(8192, np.int16))
    assert np.array_equal(copy, children.pattern(0, 100))


def test_unwritten_samples_and_odd_capacities_are_refused(ring):
    with pytest.raises(ValueError, match="not been written"):
        ring.read(0, 1)
    with pytest.raises(ValueError, match="power of two"):
        Ring.create(1000)


def test_readers_racing_at_the_tail_never_accept_a_torn_block(ring):
    results = spawn.Queue()
    readers = [spawn.Process(target=children.read_at_the_tail, args=(ring.name, results)) for _ in range(2)]
    for reader in readers:
        reader.start()
    while any(reader.is_alive() for reader in readers):
        for _ in range(100):
            ring.write(children.pattern(ring.end, 700))
    for _ in readers:
        good, torn, overruns = results.get(timeout=5)
        assert torn == 0
        assert good > 100 and overruns > 0, "the race took place"


def test_a_writer_that_keeps_to_its_room_loses_nothing_and_its_exit_leaves_the_ring(ring):
    ends, total, position = spawn.Queue(), 300_000, 0
    writer = spawn.Process(target=children.write_within_room, args=(ring.name, total, ends))
    writer.start()
    while position < total:
        end = ends.get(timeout=30)
        assert np.array_equal(ring.read(position, end), children.pattern(position, end - position))
        ring.release(position := end)
    writer.join()
    time.sleep(0.1)
    with closing(Ring.attach(ring.name)) as again:
        assert again.end == total


@pytest.mark.parametrize("seed", range(20))
def test_any_read_gives_what_was_written_or_an_overrun(seed):
    chance = np.random.default_rng(seed)
    capacity = 2 ** int(chance.integers(4, 12))
    written = np.zeros(0, np.int16)
    with closing(Ring.create(capacity)) as ring:
        for _ in range(200):
            block = chance.integers(-32768, 32768, int(chance.exponential(capacity / 3))).astype(np.int16)
            written = np.concatenate([written, block])
            assert ring.write(block) == len(written)
            start, end = sorted(chance.integers(max(0, len(written) - 2 * capacity), len(written) + 1, 2).tolist())
            if len(written) - start <= capacity * 7 // 8:
                assert np.array_equal(ring.read(start, end), written[start:end])
            else:
                with pytest.raises(Overrun):
                    ring.read(start, end)
