"""How many threads there are."""

import pytest

from pullback.backends.cpu.runtime import threads


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 16),
        (
            {
                "/sys/fs/cgroup/a/b/cpu.max": "max 100000",
                "/sys/fs/cgroup/a/cpu.max": "250000 100000",
            },
            3,
        ),
        ({"/sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1"}, 16),
        ({"/sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000"}, 1),
    ],
)
def test_the_quota_of_any_enclosing_control_group_counts(monkeypatch, files, cores):
    files = {
        "/proc/self/cgroup": "0::/a/b",
        "/sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
    } | files

    def read(path):
        if path not in files:
            raise FileNotFoundError(path)
        return files[path].split()

    monkeypatch.setattr(threads, "read_words", read)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16), raising=False)
    assert threads.available_cores() == cores


def test_a_system_without_affinity_masks_or_control_groups(monkeypatch):
    def read(path):
        raise FileNotFoundError(path)

    monkeypatch.setattr(threads, "read_words", read)
    monkeypatch.delattr("os.sched_getaffinity", raising=False)
    monkeypatch.setattr("os.cpu_count", lambda: 1000)
    assert threads.available_cores() == threads.MOST_THREADS


@pytest.mark.parametrize("count", [0, -1, 257])
def test_a_bad_count_is_refused(count, monkeypatch):
    with pytest.raises(ValueError, match="from 1 to 256"):
        threads.set_num_threads(count)
    monkeypatch.setenv("PULLBACK_NUM_THREADS", str(count))
    with pytest.raises(ValueError, match="PULLBACK_NUM_THREADS must be from 1 to 256"):
        threads._default.__wrapped__()
