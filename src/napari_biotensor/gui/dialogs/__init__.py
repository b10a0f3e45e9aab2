"""The dialogs of the layer commands and of the dock's menu."""
