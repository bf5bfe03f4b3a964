"""The command line."""

import argparse
import sys
from collections.abc import Callable

from . import commands, lifecycle
from .cloud import FATES, LIMITS
from .magnum_client import DRIVERS
from .processes import LabError
from .settings import FLAVORS

ENVIRONMENT = """`capi-lab install` only installs the programs.

environment:
  CAPI_LAB_DIR        this lab's state and logs; each lab that runs needs its own
  CLUSTER_API         Cluster API's core controller, for `up` to run
  CLUSTER_API_CONFIG  the folder core/config of that controller's source"""


def label(text: str) -> tuple[str, str]:
    key, value = text.split("=", 1)
    return key, value


def limit(text: str) -> tuple[str, int]:
    name, value = label(text)
    if name not in LIMITS:
        raise argparse.ArgumentTypeError(f"the limits are {', '.join(LIMITS)}")
    return name, int(value)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "capi-lab", epilog=ENVIRONMENT, formatter_class=argparse.RawTextHelpFormatter
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        word: str, run: Callable[..., None], summary: str, of: str = ""
    ) -> argparse.ArgumentParser:
        command = subparsers.add_parser(word, help=summary, description=summary)
        command.set_defaults(run=run)
        if of:
            command.add_argument("name", metavar=of)
        return command

    add("up", lifecycle.up, "install what is missing, and start with no clusters")
    add("down", lifecycle.down, "stop everything, and forget every cluster")
    add("env", commands.env, "print the OS_* exports of a project member")

    command = add("cluster", commands.cluster, "make a cluster, and wait", "NAME")
    command.add_argument("driver", choices=DRIVERS)
    command.add_argument("workers", type=int, metavar="N")
    command.add_argument(
        "labels",
        type=label,
        nargs="*",
        metavar="KEY=VALUE",
        help="a label, or docker_volume_size",
    )
    command.add_argument(
        "--template-labels", type=label, nargs="*", default=[], metavar="KEY=VALUE"
    )

    command = add("nodegroup", commands.nodegroup, "add a group, and wait", "CLUSTER")
    command.add_argument("group", metavar="GROUP")
    command.add_argument("flavor", choices=[flavor["name"] for flavor in FLAVORS])
    command.add_argument("workers", type=int, metavar="N")

    command = add("resize", commands.resize, "send a bare count, and wait", "CLUSTER")
    command.add_argument("workers", type=int, metavar="N")
    command.add_argument("--group", default="default-worker")

    command = add("maximum", commands.set_maximum, "bound a group, and wait", "CLUSTER")
    command.add_argument("maximum", type=int, metavar="N")
    command.add_argument("--group", default="default-worker")

    command = add("fate", commands.set_fate, "say how new servers end up", "CLUSTER")
    command.add_argument("fate", choices=FATES)
    command.add_argument("--group", default="default-worker")

    command = add("server", commands.server, "set a server's status", "NAME")
    command.add_argument("status", choices=("ACTIVE", "ERROR", "SHUTOFF"))

    command = add("quota", commands.quota, "set limits (-1 for none), and print them")
    command.add_argument(
        "limits", type=limit, nargs="*", metavar="LIMIT=N", help=", ".join(LIMITS)
    )

    add("show", commands.show, "print machines, and the writes to Magnum", "CLUSTER")
    add("forget", commands.forget, "delete a cluster, not through Magnum", "CLUSTER")

    command = add("kubeconfig", commands.kubeconfig, "print a kubeconfig's path")
    command.add_argument(
        "name", nargs="?", metavar="CLUSTER", help="else the management cluster"
    )

    command = add("kubectl", commands.kubectl, "run kubectl on the management cluster")
    command.add_argument("arguments", nargs=argparse.REMAINDER)
    return parser


def main() -> None:
    arguments = vars(make_parser().parse_args())
    run = arguments.pop("run")
    try:
        if run not in (lifecycle.up, lifecycle.down) and not lifecycle.is_up():
            raise LabError("not up; run: capi-lab up")
        run(**arguments)
    except LabError as error:
        sys.exit(f"capi-lab: {error}")


main()
