"""TODO"""

from keyturn.plan.desired import Desired, desired_objects, is_written
from keyturn.plan.diff import Diff, Verb, diff
from keyturn.plan.offline import plan_offline
from keyturn.plan.options import Options, matches
from keyturn.plan.ownership import is_rotating, is_synced, other_owner
from keyturn.plan.planner import Plan, PlanScope, Refusal, check_patterns, draft, finish, noting_unwritten
from keyturn.plan.restarts import needs_restart, rolling, was_restarted_for, who_reverted
from keyturn.plan.status import Status
from keyturn.plan.steps import Action, Step, decide, distinct_pods, idle, is_debugger

__all__ = [
    "Action",
    "Desired",
    "Diff",
    "Options",
    "Plan",
    "PlanScope",
    "Refusal",
    "Status",
    "Step",
    "Verb",
    "check_patterns",
    "decide",
    "desired_objects",
    "diff",
    "distinct_pods",
    "draft",
    "finish",
    "idle",
    "is_debugger",
    "is_rotating",
    "is_synced",
    "is_written",
    "matches",
    "needs_restart",
    "noting_unwritten",
    "other_owner",
    "plan_offline",
    "rolling",
    "was_restarted_for",
    "who_reverted",
]
