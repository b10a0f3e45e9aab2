"""Predict a viewer's next reads from its recent reads."""

from collections import deque
from collections.abc import Collection, Hashable, Sequence

Ranges = tuple[range, ...]

MAX_PREFETCH_STEPS = 8
# A larger slider movement is a jump, which does not predict the next read.
_MAX_SLIDER_DELTA = 4
_PAN_PREFETCH_STEPS = 2
# Long enough to contain the last read of every visible channel of one image.
_HISTORY_LENGTH = 16


class AccessPredictor:
    """Extrapolates the slider movements and pans in the reads of one level."""

    def __init__(
        self, shape: Sequence[int], plane_axes: Collection[int], channel_axis: int | None
    ) -> None:
        self._shape = shape
        self._plane_axes = plane_axes
        self._channel_axis = channel_axis
        self._history: deque[Ranges] = deque(maxlen=_HISTORY_LENGTH)

    def predict_next(self, ranges: Ranges) -> list[Ranges]:
        """Record a read of `ranges`, and return the predicted next reads, nearest first."""
        previous_ranges = self._find_previous_read(ranges)
        self._history.append(ranges)
        deltas = [new.start - old.start for old, new in zip(previous_ranges, ranges, strict=True)]
        moved_axes = [axis for axis, delta in enumerate(deltas) if delta]
        if not moved_axes:
            return []
        if all(axis in self._plane_axes for axis in moved_axes):
            has_overlap = all(
                abs(delta) < len(span) for delta, span in zip(deltas, ranges, strict=True)
            )
            if not has_overlap:
                return []
            return self._extrapolate_ranges(ranges, deltas, _PAN_PREFETCH_STEPS)
        axis = moved_axes[0]
        if len(moved_axes) > 1 or len(ranges[axis]) > 1 or abs(deltas[axis]) > _MAX_SLIDER_DELTA:
            return []
        # Predict steps of 1: a lagging viewer skips planes only until they are cached.
        deltas[axis] //= abs(deltas[axis])
        return self._extrapolate_ranges(ranges, deltas, MAX_PREFETCH_STEPS)

    def get_channel_key(self, ranges: Ranges) -> Hashable:
        """Identify the channel of a read. Each channel is a layer, which is read independently."""
        return None if self._channel_axis is None else ranges[self._channel_axis]

    def _find_previous_read(self, ranges: Ranges) -> Ranges:
        """Return the last read of the same channel, or `ranges` if there is none."""
        channel_key = self.get_channel_key(ranges)
        # Iterate over a copy, because other threads append to the history.
        for previous_ranges in reversed(list(self._history)):
            if self.get_channel_key(previous_ranges) == channel_key:
                return previous_ranges
        return ranges

    def _extrapolate_ranges(
        self, ranges: Ranges, deltas: Sequence[int], step_count: int
    ) -> list[Ranges]:
        """Shift `ranges` by `deltas` `step_count` times, and omit the results outside the level."""
        predictions = (
            tuple(
                range(max(span.start + delta * i, 0), min(span.stop + delta * i, size), span.step)
                for span, delta, size in zip(ranges, deltas, self._shape, strict=True)
            )
            for i in range(1, step_count + 1)
        )
        return [prediction for prediction in predictions if all(prediction)]
