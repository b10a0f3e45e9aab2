"""Tests for translating library exceptions into one-line messages."""

import errno
import os
import sys

import pytest
import tensorstore as ts

import napari_biotensor as bt
from napari_biotensor.formats.error_translation import extract_error_message, translate_write_errors

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="expects errno values")


@posix_only
@pytest.mark.parametrize("suffix", ["[os_error_code='{}']", "[OS error {}: ENOSPC other text]"])
def test_message_is_derived_from_os_error_number(suffix):
    error = ValueError(f'Failed writing: "/state/0.__lock" {suffix.format(errno.ENOSPC)}')
    assert extract_error_message(error) == os.strerror(errno.ENOSPC)


@posix_only
def test_tensorstore_write_error_is_reduced_to_os_message(tmp_path):
    (tmp_path / "file").touch()
    kvstore = ts.KvStore.open({"driver": "file", "path": f"{tmp_path}/file/"}).result()
    with pytest.raises(bt.UploadError) as caught, translate_write_errors(bt.UploadError):
        kvstore.write("group/key", b"value").result()
    assert str(caught.value) == os.strerror(errno.ENOTDIR)


def test_message_without_os_error_number_omits_debugging_details():
    error = ValueError("Invalid\n  codec. [source locations='driver.cc:1']")
    assert extract_error_message(error) == "Invalid codec"
