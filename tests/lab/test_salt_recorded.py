"""Trees that change the system, against what real Salt did with them in this guest."""

import json

import pytest
from node_lab import running_guest
from recorded_trees import PACKAGES, PASSES, RecordedTree, outcomes
from salt_lab import failures

pytestmark = pytest.mark.guest


@pytest.fixture(scope="module")
def guest(plimsoll):
    with running_guest() as guest:
        guest.install(plimsoll)
        yield guest


@pytest.mark.parametrize("name", PACKAGES)
def test_each_pass_does_what_salts_did(guest, name):
    tree = RecordedTree(guest, name)
    recorded = json.loads(tree.recording.read_text())

    before = tree.facts()
    tree.apply("first", "--dry-run")
    assert tree.facts() == before

    found = []
    for sls in PASSES:
        states = tree.apply(sls)
        # pytest shows it only if the test failed.
        print(failures(list(states.values())))
        found.append({"states": outcomes(states), "facts": tree.facts()})

    assert found == recorded
