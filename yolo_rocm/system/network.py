"""This machine's address on its network, read from the kernel with no packet sent."""

import fcntl
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

_SIOCGIFADDR = 0x8915
_IFREQ = struct.Struct("16s4x4s16x")
"""An interface's name, and the four bytes of the IPv4 address in its sockaddr_in."""


def network_address(routes: Path = Path("/proc/net/route")) -> str | None:
    """The IPv4 address of the interface with the default route, or else with another route."""
    for interface in _interfaces(routes):
        with suppress(OSError), socket.socket() as handle:  # It may have no address.
            reply = fcntl.ioctl(handle, _SIOCGIFADDR, _IFREQ.pack(interface, b""))
            return socket.inet_ntoa(_IFREQ.unpack(reply)[1])
    return None


def _interfaces(routes: Path) -> list[bytes]:
    try:
        headings, *lines = routes.read_bytes().splitlines()
    except (OSError, ValueError):
        return []
    rows = [dict(zip(os.fsdecode(headings).split(), line.split(), strict=True)) for line in lines]
    rows.sort(key=lambda row: (int(row["Mask"], 16) != 0, int(row["Metric"])))
    return [row["Iface"] for row in rows]
