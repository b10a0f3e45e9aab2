"""Status badges and row icons. Every icon has a distinct outline, so none depends on color."""

from dataclasses import dataclass
from functools import lru_cache

from napari.utils.theme import Theme
from qtpy.QtCore import QRectF
from qtpy.QtGui import QImage, QPainter
from qtpy.QtSvg import QSvgRenderer

from napari_biotensor.client.formatting import format_expiry, format_residency, format_upload_status
from napari_biotensor.gui.catalog.status_poller import TensorStatus

# SVG paths in a 16 × 16 view box. A row's icon is named by its `row_type`.
_CIRCLE_PATH = "M8 2a6 6 0 1 0 0 12a6 6 0 1 0 0-12z"
_ICON_PATHS = {
    "local": "M2 9.5h12v4H2zM2 9.5l2-7h8l2 7M11 11.5h.5",
    "remote": "M4.5 13a3 3 0 0 1-.3-6a4 4 0 0 1 7.7-.4a3.2 3.2 0 0 1-.4 6.4z",
    "pending": "M8 11V3M4.5 6.5L8 3l3.5 3.5M3 13.5h10",
    "ready": "M3 8.5l3.5 3.5l6.5-8",
    "discarded": "M4 4l8 8M12 4l-8 8",
    "expires": _CIRCLE_PATH + "M8 4.5V8l2.5 1.5",
    "open": "M1.5 8q6.5-8 13 0q-6.5 8-13 0zM8 7a1 1 0 1 0 0 2a1 1 0 1 0 0-2z",
    "directory": "M1.5 3h5l1.5 2h6.5v8h-13z",
    "group": "M2 6h9v8H2zM4 6V4h9v8h-2M6 4V2h9v8h-2",
    "image": "M2 3h12v10H2zM2 12l4-5l3 4l2-2l3 3",
    "labels": "M2 2h6l6 6l-6 6l-6-6zM5 5h.5",
    "rois": "M3 4l9-2l2 8l-6 4l-6-4z",
    "unresolved": _CIRCLE_PATH + "M8 5v3.5M8 11v.2",
}
_COLOR_ROLE_BY_UPLOAD_STATE = {"DISCARDED": "error", "PENDING": "warning"}
# Colors for (light, dark) themes. In thin lines, napari's yellow and red each have too little
# contrast on one of the two backgrounds.
_COLORS_BY_ROLE = {"warning": ("#9a6700", "#e3b617"), "error": ("#c01c28", "#ff7b72")}


@dataclass(frozen=True)
class Badge:
    """An icon and a text that describe one aspect of a tensor's status."""

    icon_name: str
    text: str
    # "text", "warning" or "error".
    color_role: str = "text"
    # The progress of a pending upload.
    fraction: float | None = None


OPEN_BADGE = Badge("open", "Open in the viewer")
THIS_COMPUTER_BADGE = Badge("local", "On this computer")


def get_status_badges(status: TensorStatus) -> list[Badge]:
    """Return the badges for a tensor's upload state, expiry and residency."""
    badges = []
    if upload := status.upload_status:
        badges.append(
            Badge(
                upload.state.lower(),
                f"Upload {format_upload_status(upload)}",
                _COLOR_ROLE_BY_UPLOAD_STATE.get(upload.state, "text"),
                upload.fraction if upload.state == "PENDING" else None,
            )
        )
        if upload.state == "DISCARDED":
            return badges
    if status.info and status.info.ttl_seconds is not None:
        badges.append(
            Badge("expires", f"Expires {format_expiry(status.info.ttl_seconds)}", "warning")
        )
    if status.is_resident is not None:
        text = format_residency(status.is_resident).capitalize()
        if status.is_resident:
            badges.append(THIS_COMPUTER_BADGE if status.is_bundled else Badge("local", text))
        else:
            badges.append(Badge("remote", text, "warning"))
    return badges


def paint_icon(
    painter: QPainter, rect: QRectF, icon_name: str, color: str, *, stroke_width: float = 1.3
) -> None:
    """Paint the icon `icon_name`, scaled to `rect`."""
    _get_svg_renderer(icon_name, color, stroke_width).render(painter, rect)


def render_badge(badge: Badge, theme: Theme, size: int = 32) -> QImage:
    """Return the badge's icon as a square image of `size` pixels, on a transparent background."""
    image = QImage(size, size, QImage.Format.Format_ARGB32_Premultiplied)
    image.fill(0)
    painter = QPainter(image)
    color = get_theme_color(badge.color_role, theme)
    paint_icon(painter, QRectF(image.rect()), badge.icon_name, color)
    painter.end()
    return image


def get_theme_color(color_role: str, theme: Theme) -> str:
    """Return the hexadecimal color of `color_role` that is legible on the theme's background."""
    if color_role not in _COLORS_BY_ROLE:
        return str(theme.text.as_hex())
    light_theme_color, dark_theme_color = _COLORS_BY_ROLE[color_role]
    is_dark = sum(theme.background.as_rgb_tuple()[:3]) < 384
    return dark_theme_color if is_dark else light_theme_color


@lru_cache(128)
def _get_svg_renderer(icon_name: str, color: str, stroke_width: float) -> QSvgRenderer:
    svg = (
        f'<svg viewBox="0 0 16 16"><path d="{_ICON_PATHS[icon_name]}" fill="none" '
        f'stroke="{color}" stroke-width="{stroke_width}" '
        'stroke-linecap="round" stroke-linejoin="round"/></svg>'
    )
    return QSvgRenderer(svg.encode())
