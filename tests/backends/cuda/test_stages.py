"""`make test-cuda` reports every test, whatever becomes of the device or the process."""

from tests.backends.cuda import journal, stages

TESTS = """
import os, pullback as pb
def test_loses_the_device(): pb.synchronize = lambda: 1 / 0
def test_needs_the_device(): pb.synchronize()
def test_crashes(): os._exit(0)
def test_is_wrong(): assert 1 == 2
def test_needs_a_package(): import an_absent_package
def test_passes(): pass
"""


def test_every_failure_is_reported(tmp_path, capfd):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_more.py").write_text("import an_absent_package")
    (path := tmp_path / "journal").touch()
    assert stages.run_stage(stages.Stage([str(tmp_path)], most_seconds=60), path)
    assert {test.rpartition("test_")[2]: x for test, x in journal.read(path).items()} == {
        "more.py": "skipped without an_absent_package",
        "loses_the_device": "failed",
        "needs_the_device": "passed",
        "crashes": "failed",
        "is_wrong": "failed",
        "needs_a_package": "skipped without an_absent_package",
        "passes": "passed",
    }
    assert "assert 1 == 2" in capfd.readouterr().out


def test_a_test_that_hangs_is_ended_at_its_stages_limit(tmp_path):
    (tmp_path / "test_some.py").write_text("import time\ndef test_hangs(): time.sleep(60)")
    (path := tmp_path / "journal").touch()
    assert stages.run_stage(stages.Stage([str(tmp_path)], most_seconds=0.2), path)
    assert list(journal.read(path).values()) == ["failed"]
