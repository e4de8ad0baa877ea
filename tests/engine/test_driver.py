"""Every job is done exactly once, whenever memory runs out."""

from types import SimpleNamespace

import pytest
import torch

from jostle.engine.driver import Driver


def fits(rows):
    """Rows from 20 on take four times the memory."""
    if (1 + 3 * (rows >= 20)).sum() > 12:
        raise torch.OutOfMemoryError("CUDA out of memory.")
    return rows


def test_only_unfinished_jobs_start_again():
    def work(jobs, size):
        return ((SimpleNamespace(job=fits(batch)),) for batch in jobs.split(size))

    driver = Driver(8)
    done = [table.job for (table,) in driver.run(work, torch.arange(30))]
    assert torch.cat(done).tolist() == list(range(30))
    assert (len(done[0]), driver.batch_size) == (8, 2)


@pytest.mark.parametrize("size", [3, 8, 1000])
def test_map_keeps_the_order(size):
    assert torch.cat(Driver(size).map(fits, torch.arange(30))).tolist() == list(range(30))
