"""Runs an OpenStack program by name: launch.py nova-api [ARGS...].

The python3-* packages carry the code but, mostly, not the /usr/bin scripts.
"""

import sys
from importlib import import_module
from importlib.metadata import entry_points

# By project: the module that sets eventlet up, which has to come before any other import.
EVENTLET = {"nova": "nova.monkey_patch", "ironic": "ironic.cmd"}


def keep_on_loopback(name: str) -> None:
    """At import, these find their address by connecting a UDP socket outwards."""
    project = name.split("-")[0]
    if project in EVENTLET:
        import_module(EVENTLET[project])
    elif project != "cinder":
        return
    elif name != "cinder-manage":
        import_module("eventlet").monkey_patch()

    from oslo_utils import netutils

    netutils.get_my_ipv4 = lambda: "127.0.0.1"


def main() -> None:
    # The program must see its own name first.
    del sys.argv[0]
    name = sys.argv[0]

    keep_on_loopback(name)
    program = next(iter(entry_points(group="console_scripts", name=name)))
    sys.exit(program.load()())


if __name__ == "__main__":
    main()
