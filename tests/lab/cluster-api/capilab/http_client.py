"""JSON over HTTP to the lab's own services, never through a proxy."""

import json
import urllib.error
import urllib.request

from .processes import LabError
from .settings import Json

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def send(
    url: str,
    body: Json | list[Json] | None = None,
    headers: dict[str, str] | None = None,
    method: str | None = None,
) -> Json:
    """With no method, a POST if there is a body, else a GET."""
    data = None if body is None else json.dumps(body).encode()
    formats = {"Content-Type": "application/json", "Accept": "application/json"}
    request = urllib.request.Request(
        url, data, formats | (headers or {}), method=method
    )

    try:
        with OPENER.open(request, timeout=120) as reply:
            return dict(json.load(reply))
    except urllib.error.HTTPError as error:
        raise LabError(f"{url}: {error.code} {error.read().decode()}") from error
    except OSError as error:
        raise LabError(f"cannot reach {url}: {error}") from error


def answers(url: str) -> bool:
    try:
        send(url)
    except LabError:
        return False
    return True
