#!/bin/sh
# On Linux, install the system packages that Qt and Xvfb require.
set -eu
[ "$(uname)" = Linux ] || exit 0
packages="xvfb xauth libgl1 libegl1 libgl1-mesa-dri libglib2.0-0 libfontconfig1 libdbus-1-3
libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-image0 libxcb-keysyms1 libxcb-randr0
libxcb-render-util0 libxcb-shape0 fonts-dejavu-core"

if ! command -v dpkg-query >/dev/null; then
    command -v Xvfb >/dev/null || echo "Install Xvfb, Mesa and Qt's xcb libraries." >&2
    exit 0
fi
missing_packages=""
for package in $packages; do
    # Newer Debian and Ubuntu releases add the suffix t64 to some package names.
    dpkg-query -W -f '${db:Status-Status}\n' "$package" "${package}t64" 2>/dev/null |
        grep -qx installed || missing_packages="$missing_packages $package"
done
[ -n "$missing_packages" ] || exit 0
if [ "$(id -u)" != 0 ]; then
    echo "Run this once, then try again: sudo apt-get install$missing_packages" >&2
    exit 1
fi
apt-get update -qq
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $missing_packages >/dev/null
