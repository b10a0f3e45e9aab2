"""A loopback TCP proxy that behaves as one network link, and counts the bytes on it.

It runs in a process of its own, as `python -m tests.support.proxy PORT MBIT_PER_SECOND SECONDS`,
so that the client's threads do not delay it.
"""

import asyncio
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

# The link accepts data until its queue is this many seconds long, as a router does.
_MAX_QUEUE_SECONDS = 0.1
# Data is forwarded in packets of this duration.
_PACKET_SECONDS = 0.002


class _LinkDirection:
    """The bandwidth that all connections share in one direction."""

    def __init__(self, bytes_per_second, delay_seconds):
        self.byte_count = 0
        self._bytes_per_second = bytes_per_second
        self._delay_seconds = delay_seconds
        self._free_time = 0.0

    async def relay_stream(self, source, sink):
        packets = asyncio.Queue()
        packet_bytes = int(min(self._bytes_per_second * _PACKET_SECONDS, 2**22))

        async def receive_packets():
            with suppress(ConnectionError):
                while data := await source.read(packet_bytes):
                    now = time.monotonic()
                    self._free_time = max(self._free_time, now) + len(data) / self._bytes_per_second
                    packets.put_nowait((self._free_time + self._delay_seconds, data))
                    if (excess_seconds := self._free_time - now - _MAX_QUEUE_SECONDS) > 0:
                        await asyncio.sleep(excess_seconds)
            packets.put_nowait(None)

        receive_task = asyncio.create_task(receive_packets())
        while packet := await packets.get():
            arrival_time, data = packet
            if (delay := arrival_time - time.monotonic()) > 0:
                await asyncio.sleep(delay)
            if not sink.is_closing():
                self.byte_count += len(data)
                sink.write(data)
        sink.close()
        await receive_task


async def _serve_proxy(port, mbit_per_second, round_trip_seconds):
    """Print the listening port, then the byte counts for each line of standard input."""
    down, up = (_LinkDirection(mbit_per_second * 1e6 / 8, round_trip_seconds / 2) for _ in "du")

    async def handle_connection(reader, writer):
        try:
            server_reader, server_writer = await asyncio.open_connection(
                "127.0.0.1", port, limit=2**18
            )
        except ConnectionError:
            writer.close()
            return
        await asyncio.gather(
            up.relay_stream(reader, server_writer), down.relay_stream(server_reader, writer)
        )

    server = await asyncio.start_server(handle_connection, "127.0.0.1", 0, limit=2**18)
    print(server.sockets[0].getsockname()[1], flush=True)
    while await asyncio.to_thread(sys.stdin.readline):
        print(down.byte_count, up.byte_count, flush=True)


class NetworkProxy:
    """A running proxy."""

    def __init__(self, process):
        self._process = process
        self._totals = [0, 0]
        self.port = int(process.stdout.readline())
        self.url = f"grpc://127.0.0.1:{self.port}"

    def take_byte_counts(self):
        """Return the bytes that were downloaded and uploaded since the previous call."""
        print(file=self._process.stdin, flush=True)
        totals = [int(count) for count in self._process.stdout.readline().split()]
        previous_totals, self._totals = self._totals, totals
        return totals[0] - previous_totals[0], totals[1] - previous_totals[1]


@contextmanager
def run_proxy(port, mbit_per_second=float("inf"), round_trip_seconds=0.0):
    """Yield a `NetworkProxy` for `port` on loopback."""
    arguments = map(str, (port, mbit_per_second, round_trip_seconds))
    command = [sys.executable, "-m", "tests.support.proxy", *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes) as process:
        try:
            yield NetworkProxy(process)
        finally:
            process.kill()


if __name__ == "__main__":
    asyncio.run(_serve_proxy(int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3])))
