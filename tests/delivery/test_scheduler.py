"""Which rollouts the scheduler admits, holds back and wakes. No cluster is needed."""

from keyturn.delivery import ChangeSet, RolloutScheduler, Ticket
from keyturn.kube.kinds.deployment import Deployment
from keyturn.kube.refs import core_ref

NOW = 100


def change(name="db", at=NOW - 1):
    return ChangeSet(frozenset({core_ref("Secret", "shop", name)}), at)


DB = change()
# A change of another object, made after every rollout here has begun.
UNRELATED = change("cache", at=NOW + 1)


class Rollouts:
    """A scheduler whose tickets go by name. `woken` lists the names that it has woken, in order."""

    def __init__(self, limit):
        self.scheduler = RolloutScheduler(limit)
        self.woken = []
        self._tickets = {}

    def __getitem__(self, name):
        ticket = Ticket(Deployment.resource.ref("shop", name), lambda: self.woken.append(name))
        return self._tickets.setdefault(name, ticket)

    def start(self, names, changes=DB):
        """Ask for each one-letter name in turn, and return those that were admitted."""
        return "".join(name for name in names if self.scheduler.try_start(self[name], changes, NOW))

    def release(self, name):
        self.scheduler.release(self[name])

    def fail(self, name, changes=DB):
        self.scheduler.fail(self[name], changes, NOW)
        self.release(name)


def test_no_more_than_the_limit_run_at_once():
    rollouts = Rollouts(2)
    assert rollouts.start("ab") + rollouts.start("c", UNRELATED) == "ab"
    assert rollouts.scheduler.counts() == {"running": 2, "waiting": 1, "failed": 0}


def test_a_free_slot_wakes_only_the_longest_waiting():
    rollouts = Rollouts(1)
    rollouts.start("abc")
    rollouts.release("a")
    assert rollouts.woken == ["b"]


def test_a_ticket_that_leaves_the_queue_passes_its_turn_on():
    rollouts = Rollouts(1)
    rollouts.start("abc")
    rollouts.release("a")
    rollouts.scheduler.leave_queue(rollouts["b"])
    assert rollouts.woken == ["b", "c"]


def test_a_rollout_that_hangs_keeps_its_value_from_using_the_other_slots_again():
    rollouts = Rollouts(2)
    rollouts.start("ab")
    rollouts.release("b")
    assert rollouts.start("c") == ""
    assert rollouts.start("d", UNRELATED) == "d"
    rollouts.release("a")
    assert rollouts.start("c") == "c"


def test_an_unhealthy_rollout_holds_related_ones_until_it_recovers():
    rollouts = Rollouts(4)
    rollouts.start("a")
    rollouts.scheduler.report_health(rollouts["a"], False)
    assert rollouts.start("b") == ""
    rollouts.scheduler.report_health(rollouts["a"], True)
    assert (rollouts.woken, rollouts.start("b")) == (["b"], "b")


def test_a_failure_halts_older_changes_and_later_ones_of_the_same_object():
    rollouts = Rollouts(4)
    rollouts.fail("a")
    assert rollouts.start("b", change("copy")) + rollouts.start("c", change(at=NOW + 1)) == ""
    assert rollouts.scheduler.halted_by(rollouts["b"], change("copy")) == rollouts["a"].workload
    assert rollouts.start("d", UNRELATED) == "d"


def test_a_failure_wakes_those_that_it_halts():
    rollouts = Rollouts(1)
    rollouts.start("abc")
    rollouts.start("d", UNRELATED)
    rollouts.scheduler.fail(rollouts["a"], DB, NOW)
    assert rollouts.woken == ["b", "c"]


def test_a_failed_workload_may_restart_and_its_recovery_ends_the_halt():
    rollouts = Rollouts(4)
    rollouts.fail("a")
    assert rollouts.start("ba") == "a"
    rollouts.scheduler.clear_failure(rollouts["a"])
    assert (rollouts.woken, rollouts.start("b")) == (["b"], "b")


def test_a_failure_in_one_run_halts_that_run_alone():
    rollouts, run = Rollouts(4), ChangeSet(run=object())
    rollouts.fail("a", run)
    assert rollouts.start("b", run) + rollouts.start("c", ChangeSet(run=object())) + rollouts.start("d") == "cd"


def test_a_resumed_rollout_finishes_before_a_related_one_starts():
    rollouts = Rollouts(4)
    rollouts.scheduler.join(rollouts["a"], DB, NOW, resumed=True)
    assert rollouts.start("b") == ""
    rollouts.release("a")
    assert rollouts.start("b") == "b"


def test_nothing_starts_until_each_expected_workload_is_checked():
    rollouts = Rollouts(4)
    rollouts.scheduler.expect(rollouts["a"].workload)
    assert rollouts.start("b", UNRELATED) == ""
    rollouts.scheduler.checked(rollouts["a"].workload)
    assert (rollouts.woken, rollouts.start("b", UNRELATED)) == (["b"], "b")


def test_a_running_ticket_keeps_its_slot_for_a_newer_change():
    rollouts = Rollouts(1)
    rollouts.start("ab")
    assert rollouts.start("a", UNRELATED) == "a"
    assert rollouts.scheduler.counts() == {"running": 1, "waiting": 1, "failed": 0}
