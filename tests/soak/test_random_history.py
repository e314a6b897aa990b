"""Random histories with and without the controller. `make soak` runs long ones, and SOAK_SEED picks another."""

import os

import pytest

from tests.controller.conftest import controller  # noqa: F401
from tests.soak.random_history import RandomHistory

STEPS = int(os.environ.get("SOAK_STEPS", 12))
SEED = int(os.environ.get("SOAK_SEED", 1))
# A short run has too few verdicts for a share of them to mean anything.
MEANINGFUL_STEPS = 200


@pytest.mark.parametrize("has_controller", [False, True], ids=["no controller", "controller"])
def test_no_promise_is_broken(node, programs, keyturn, controller, tmp_path, has_controller):  # noqa: F811
    keyturn.timings["rollout_steady"] = 0.2
    if has_controller:
        controller("--fold=0.2s")
    history = RandomHistory(node, keyturn, tmp_path, SEED, has_controller=has_controller)

    try:
        history.run(STEPS)
    finally:
        restarts = f"{history.needless_restarts} of {history.restarts} restarts needless"
        print(f"{STEPS} steps, listed in {tmp_path}/steps.log; at rest {dict(history.at_rest)}; {restarts}")

    assert history.wrong == []
    assert history.at_rest["current"]
    if has_controller and STEPS >= MEANINGFUL_STEPS:
        assert history.at_rest["unconfirmed"] < 0.02 * history.at_rest.total()
