"""Real Salt, loaded once into this process, so that a tree costs milliseconds and not seconds.

Needs the interpreter of a virtual environment that has Salt.
"""

from __future__ import annotations

import importlib
import logging
from pathlib import Path
from typing import Any

Json = dict[str, Any]


class RealSalt:
    """A masterless minion whose grains are given, not measured: Salt's own look up names."""

    def __init__(self, file_root: Path, scratch: Path, grains: Json) -> None:
        logging.disable(logging.CRITICAL)
        options = importlib.import_module("salt.config").minion_config(None)
        options.update(
            id=grains["id"],
            file_client="local",
            cachedir=str(scratch),
            extension_modules=str(scratch / "modules"),
            file_roots={"base": [str(file_root)]},
            pillar_roots={"base": []},
            grains=grains,
            disable_modules=["npm"],
            state_events=False,
        )

        # Each module keeps its own copy of the options, so one minion cannot switch between dry and real.
        minion = importlib.import_module("salt.state").HighState
        self._minions = {dry: minion({**options, "test": dry}) for dry in (True, False)}
        self._minions[False].push_active()

    def _render(self, sls: str, dry: bool) -> tuple[Any, Json, list[str]]:
        minion = self._minions[dry]
        # Forget the last tree: the number that orders its states, and the states themselves.
        minion.iorder = 10000
        minion.building_highstate.clear()
        high, errors = minion.render_highstate({"base": [sls]})
        return minion.state, high, errors

    def apply(self, sls: str, dry: bool) -> Json | list[str]:
        """Return the states' results, or the reasons why the tree does not compile."""
        state, high, errors = self._render(sls, dry)
        state.pre = {}
        return errors or state.call_high(high)

    def low_state(self, sls: str) -> list[Json] | list[str]:
        """Do as `state.show_low_sls` does."""
        state, high, errors = self._render(sls, dry=False)
        for stage in (state.reconcile_extend, state.requisite_in):
            high, more = stage(high)
            errors += more

        chunks, more = state.compile_high_data(state.apply_exclude(high))
        return (errors + more) or chunks
