"""The file of unsaved edits."""

import subprocess
import sys

import numpy as np
import pytest

from napari_biotensor.errors import BiotensorError
from napari_biotensor.layers.editing.journal import (
    EditJournal,
    JournalHeader,
    decode_tile,
    open_abandoned_journals,
)

SCRIPT = """
import numpy as np
from napari_biotensor.layers.editing.journal import EditJournal, JournalHeader
journal = EditJournal(JournalHeader("a/@labels/b", "", "", [300, 300]))
journal.write_tiles({(1, 0): np.ma.masked_equal([[0, 2**40]], 0)})
print(flush=True)
input()
"""


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path))


def test_edits_of_a_process_are_offered_only_after_it_is_killed():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SCRIPT], **pipes) as process:
        process.stdout.readline()
        assert not list(open_abandoned_journals("a"))
        process.kill()
    (journal,) = open_abandoned_journals("a")
    assert decode_tile(journal.get_contents()[1][1, 0])[0, :3].tolist() == [None, 2**40, None]
    journal.discard()
    assert not list(journal.path.parent.iterdir())


def test_edits_that_could_not_be_written_are_written_with_the_next():
    journal = EditJournal(JournalHeader("a/@labels/b", "", "", [300, 300]))
    journal.path.parent.parent.mkdir()
    journal.path.parent.touch()
    with pytest.raises(BiotensorError, match="cannot be backed up"):
        journal.write_tiles({(0, 0): np.ma.array([[1]])})
    journal.path.parent.unlink()
    journal.write_tiles({(0, 1): np.ma.array([[2]])})
    journal.close()
    (restored,) = open_abandoned_journals("a")
    assert set(restored.get_contents()[1]) == {(0, 0), (0, 1)}
    restored.close()
