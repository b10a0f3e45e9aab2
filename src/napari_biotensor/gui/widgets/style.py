"""The dock's additions to napari's style sheet."""

from napari.utils.theme import Theme

from napari_biotensor.gui.catalog import badges


def build_style_sheet(theme: Theme) -> str:
    """Return the dock's style sheet, in the colors of `theme`."""
    background = theme.background.as_hex()
    foreground = theme.foreground.as_hex()
    accent = theme.current.as_hex()
    border_color_by_severity = {
        "busy": accent,
        "info": accent,
        "question": badges.get_theme_color("warning", theme),
        "error": badges.get_theme_color("error", theme),
    }
    notification_rules = ""
    for severity, border_color in border_color_by_severity.items():
        selector = f"#notification_{severity}"
        notification_rules += (
            f"{selector} {{ background: {foreground}; border-radius: 2px;"
            f" border-left: 3px solid {border_color} }}"
            f"{selector} QLabel, {selector} QCheckBox {{ background: transparent }}"
            f"{selector} QPushButton, {selector} QLineEdit {{ background: {background} }}"
        )
    return f"""
        {notification_rules}
        QTreeView, GalleryView, QTextBrowser {{
            background: {background}; border: 1px solid {foreground}; outline: 0
        }}
        QTreeView {{ show-decoration-selected: 0; selection-background-color: {accent} }}
        QListWidget {{ background: {background}; outline: 0 }}
        QListWidget::item {{ padding: 3px }}
        QListWidget::item:disabled {{ color: gray; background: transparent }}
        QListWidget::item:enabled:hover {{ background: {foreground} }}
        QTreeView:focus {{ border-color: {accent} }}
        QPushButton {{ padding: 4px 8px }}
        QPushButton:checked {{ background: {accent} }}
        QPushButton::menu-indicator {{ width: 0 }}
        QProgressBar {{ max-height: 6px; border: none; background: {background} }}
        QProgressBar::chunk {{ background: {accent} }}
    """
