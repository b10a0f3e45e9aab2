"""The status of a file, with a change time on every system.

Any program can set `st_mtime`, and on Windows the `st_ctime` of `os.stat` is the creation time.
"""

import os
import sys
from collections.abc import Callable
from typing import NamedTuple


class WindowsStatus(NamedTuple):
    """The fields of `os.stat_result` that show a change, with their POSIX meaning."""

    st_ino: int
    st_size: int
    st_mtime_ns: int
    st_ctime_ns: int


FileStatus = os.stat_result | WindowsStatus
StatFunction = Callable[[str], FileStatus]

if sys.platform != "win32":
    stat_file: StatFunction = os.stat
else:
    import ctypes
    import msvcrt
    from ctypes import wintypes

    _FILE_READ_ATTRIBUTES = 0x80
    _FILE_SHARE_READ_WRITE_DELETE = 0x7
    _OPEN_EXISTING = 3
    # Without this flag, a directory cannot be opened.
    _FILE_FLAG_BACKUP_SEMANTICS = 0x02000000
    _INVALID_HANDLE = wintypes.HANDLE(-1).value
    _FILE_BASIC_INFO_CLASS = 0
    # Windows counts intervals of 100 ns since 1601.
    _UNIX_EPOCH_TICKS = 116_444_736_000_000_000

    class _FileBasicInfo(ctypes.Structure):
        _fields_ = (
            ("CreationTime", ctypes.c_int64),
            ("LastAccessTime", ctypes.c_int64),
            ("LastWriteTime", ctypes.c_int64),
            ("ChangeTime", ctypes.c_int64),
            ("FileAttributes", wintypes.DWORD),
        )

    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel32.CreateFileW.restype = wintypes.HANDLE

    def stat_file(path: str) -> FileStatus:
        """Open the file once, as `os.stat` does, which takes a round trip on a network share."""
        handle = _kernel32.CreateFileW(
            os.fspath(path),
            _FILE_READ_ATTRIBUTES,
            _FILE_SHARE_READ_WRITE_DELETE,
            None,
            _OPEN_EXISTING,
            _FILE_FLAG_BACKUP_SEMANTICS,
            None,
        )
        info = _FileBasicInfo()
        if handle == _INVALID_HANDLE:
            if isinstance(error := ctypes.WinError(ctypes.get_last_error()), FileNotFoundError):
                raise error
            status = os.stat(path)  # It can use the directory's entry instead.
        else:
            descriptor = msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)
            try:
                status = os.fstat(descriptor)
                _kernel32.GetFileInformationByHandleEx(
                    wintypes.HANDLE(handle),
                    _FILE_BASIC_INFO_CLASS,
                    ctypes.byref(info),
                    ctypes.sizeof(info),
                )
            finally:
                os.close(descriptor)
        # It is 0 if the call has failed, or if the file system has no change times, like FAT.
        change_time_ns = (
            (info.ChangeTime - _UNIX_EPOCH_TICKS) * 100 if info.ChangeTime else status.st_mtime_ns
        )
        # A copy can have the other times of its original.
        change_time_ns = max(change_time_ns, status.st_ctime_ns)
        return WindowsStatus(status.st_ino, status.st_size, status.st_mtime_ns, change_time_ns)
