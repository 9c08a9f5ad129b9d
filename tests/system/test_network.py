"""The address that is printed for other devices."""

from pathlib import Path

import pytest

from yolo_rocm.system import network


def route_table(*routes):
    lines = [f"{name}\t00000000\t{metric}\t{mask}\n" for name, metric, mask in routes]
    (path := Path("route")).write_text("".join(["Iface\tDestination\tMetric\tMask\n", *lines]))
    return path


def test_the_cheapest_default_route_comes_first():
    table = route_table(("docker0", 0, "0000FFFF"), ("wlan0", 600, "0"), ("eth0", 100, "0"))
    assert network._interfaces(table) == [b"eth0", b"wlan0", b"docker0"]


@pytest.mark.parametrize(
    ("routes", "address"),
    [([("absent0", 0, "0"), ("lo", 0, "000000FF")], "127.0.0.1"), ([], None)],
)
def test_an_interface_with_no_address_is_passed_over(routes, address):
    assert network.network_address(route_table(*routes)) == address


def test_a_machine_with_no_route_table_has_no_address():
    assert network.network_address(Path("missing")) is None
