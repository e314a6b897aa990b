"""The action of a validate rule, which judges an object by `pattern`, `anyPattern`, `deny` or a foreach of these."""

from collections.abc import Callable, Mapping
from typing import Any, Final

from keyturn.policy.results import RuleStatus
from keyturn.policy.rules.conditions import Conditions, Foreach
from keyturn.policy.rules.patterns import PATTERN_ANCHORS, match_pattern
from keyturn.policy.selectors import check_selector, glob, selects
from keyturn.policy.syntax import PolicyNode
from keyturn.policy.variables import TextField, VariableScope, compile_tree

_METHODS = ("pattern", "anyPattern", "deny", "foreach")
_MAX_MESSAGE = 2000


class Enforcement:
    """Whether a failure refuses the request or only warns. Overrides can set this for some namespaces."""

    def __init__(self, node: PolicyNode, spec: PolicyNode) -> None:
        action = node["failureAction"] if node["failureAction"] else spec["validationFailureAction"]
        self._default = _is_enforce(action)
        self._overrides = []
        for each in node["failureActionOverrides"].items() or spec["validationFailureActionOverrides"].items():
            selector = check_selector(each.allow("action", "namespaces", "namespaceSelector")["namespaceSelector"])
            node.facts.reads_cluster |= bool(selector)
            self._overrides.append((_is_enforce(each["action"]), each["namespaces"].texts(), selector.value))

    def applies(self, namespace: str, labels: Callable[[], Mapping[str, str]]) -> bool:
        """Whether the rule is enforced in this namespace. `labels` is called only if an override has a selector."""
        for enforces, names, selector in self._overrides:
            is_named = any(glob(name, namespace) for name in names) if names else selector is not None
            if is_named and (selector is None or selects(selector, labels())):
                return enforces
        return self._default


def _is_enforce(node: PolicyNode) -> bool:
    return node.choice("Audit", "Enforce", default="Audit") == "Enforce"


class Validation:
    """The check of a validate rule, with its message and its enforcement."""

    stage: Final = "validate"

    def __init__(self, node: PolicyNode, enforcement: Enforcement) -> None:
        node.allow(*_METHODS, "message", "failureAction", "failureActionOverrides", "allowExistingViolations")
        self.enforcement = enforcement
        self.allows_existing = node["allowExistingViolations"].flag(True)
        self._check = _Check(node, TextField(node["message"], ""), 0)

    def judge(self, scope: VariableScope, body: Any) -> tuple[RuleStatus, str]:
        """Return the status and a one-line message. `body` is None for a deletion, which no pattern applies to."""
        status, message = self._check.judge(scope, body)
        return status, " ".join(message.split())[:_MAX_MESSAGE]


class _Check:
    def __init__(self, node: PolicyNode, message: TextField, depth: int) -> None:
        self._message = message
        method = node.one_of(*_METHODS)
        self._deny = Conditions(node["deny"].allow("conditions")["conditions"]) if method == "deny" else None
        patterns = [node["pattern"]] if method == "pattern" else node["anyPattern"].items()
        self._patterns = [compile_tree(pattern, PATTERN_ANCHORS) for pattern in patterns]
        self._loops = []
        for each in node["foreach"].items():
            each.allow(*_METHODS, "list", "context", "preconditions", "elementScope")
            self._loops.append(
                (Foreach(each, depth), each["elementScope"].flag(True), _Check(each, message, depth + 1))
            )
        if not (self._deny or self._patterns or self._loops):
            raise node[method].error("this is empty")

    def judge(self, scope: VariableScope, body: Any) -> tuple[RuleStatus, str]:
        if self._deny:
            met = self._deny.met(scope)
            if met is None:
                return RuleStatus.PASS, ""
            messages = (text.shown(scope).strip() for text in (self._message, *(each.message for each in met)))
            return RuleStatus.FAIL, "; ".join(filter(None, messages)) or "denied"
        return self._judge_elements(scope, body) if self._loops else self._judge_patterns(scope, body)

    def _judge_patterns(self, scope: VariableScope, body: Any) -> tuple[RuleStatus, str]:
        if body is None:
            return RuleStatus.SKIP, "a pattern does not apply to a deletion"
        paths = []
        for pattern in self._patterns:
            mismatch = match_pattern(pattern, body, scope)
            if mismatch is None:
                return RuleStatus.PASS, ""
            if not mismatch.is_skip:
                paths.append(mismatch.path.rstrip("/") or "/")
        if not paths:
            return RuleStatus.SKIP, "a conditional anchor does not hold"
        message = self._message.shown(scope).strip() or "does not match the pattern"
        return RuleStatus.FAIL, f"{message} (at {', '.join(dict.fromkeys(paths))})"

    def _judge_elements(self, scope: VariableScope, body: Any) -> tuple[RuleStatus, str]:
        outcome = RuleStatus.SKIP, "no element to check"
        for loop, is_scoped, check in self._loops:
            for inner in loop.scopes(scope, skip_unresolved=True):
                element = inner["element"]
                status, message = check.judge(inner, element if is_scoped and isinstance(element, dict) else body)
                if status is RuleStatus.FAIL:
                    return status, message
                if status is RuleStatus.PASS:
                    outcome = status, ""
        return outcome
