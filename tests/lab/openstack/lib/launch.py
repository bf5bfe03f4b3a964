"""Runs an OpenStack program by name: launch.py nova-api [ARGS...].

The python3-* packages carry the code but, mostly, not the /usr/bin scripts.
"""

import sys
from importlib.metadata import entry_points


def keep_nova_on_loopback() -> None:
    """At import, Nova finds its address by connecting a UDP socket to an outside one."""
    import nova.monkey_patch  # noqa: F401  (eventlet has to come before any other import)
    from oslo_utils import netutils

    netutils.get_my_ipv4 = lambda: "127.0.0.1"


if __name__ == "__main__":
    del sys.argv[0]
    if sys.argv[0].startswith("nova-"):
        keep_nova_on_loopback()
    program = next(iter(entry_points(group="console_scripts", name=sys.argv[0])))
    sys.exit(program.load()())
