"""One annotation geometry of each shape type."""


def _make_points(*coordinates):
    return [{"x": x, "y": y} for x, y in coordinates]


GEOMETRIES = [
    {"point": {"x": 3.5, "y": 4.0}},
    {"rectangle": {"topLeft": {"x": 10.0, "y": 20.0}, "bottomRight": {"x": 50.0, "y": 80.5}}},
    {
        "ellipse": {
            "center": {"x": 30.0, "y": 40.0},
            "radius": {"x": 9.0, "y": 4.0},
            "rotation": 0.5,
        }
    },
    {"polygon": {"points": _make_points((1.0, 1.0), (9.0, 2.0), (5.0, 7.0))}},
    {"polyline": {"points": _make_points((1.0, 1.0), (9.0, 2.0)), "width": 3.0}},
    {"text": {"at": {"x": 7.0, "y": 8.0}, "text": "<b>mitosis</b> {0}"}},
]
