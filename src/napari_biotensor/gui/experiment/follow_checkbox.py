"""The dock's switch for following a running acquisition."""

from qtpy.QtWidgets import QCheckBox, QWidget

from napari_biotensor.gui.experiment.acquisition import AcquisitionFollower


class FollowCheckBox(QCheckBox):
    """Visible only while an open image is being acquired."""

    def __init__(self, follower: AcquisitionFollower, parent: QWidget) -> None:
        super().__init__("Follow latest", parent)
        self._follower = follower
        self.setToolTip("Show each new frame as soon as it is completely written")
        self.clicked.connect(follower.set_following)
        follower.changed.connect(self._show_state)
        self._show_state()

    def _show_state(self) -> None:
        self.setChecked(self._follower.is_following)
        self.setVisible(self._follower.has_acquisition)
