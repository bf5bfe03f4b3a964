"""Runs an OpenStack program by name: launch.py nova-api [ARGS...].

The python3-* packages carry the code but, mostly, not the /usr/bin scripts.
"""

import sys
from importlib.metadata import entry_points


def keep_nova_on_loopback() -> None:
    """At import, Nova finds its address by connecting a UDP socket outwards."""
    import nova.monkey_patch  # noqa: F401  (eventlet has to come before any other import)
    from oslo_utils import netutils

    netutils.get_my_ipv4 = lambda: "127.0.0.1"


def main() -> None:
    # The program must see its own name first.
    del sys.argv[0]
    name = sys.argv[0]

    if name.startswith("nova-"):
        keep_nova_on_loopback()
    program = next(iter(entry_points(group="console_scripts", name=name)))
    sys.exit(program.load()())


if __name__ == "__main__":
    main()
