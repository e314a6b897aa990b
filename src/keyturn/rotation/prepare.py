"""Planning a rotation, or the rest of one. Nothing is issued or written."""

from dataclasses import dataclass, field

from keyturn.cluster.client import Client
from keyturn.cluster.errors import Denied
from keyturn.delivery import check_permissions
from keyturn.errors import InputError, KeyturnError
from keyturn.kube.live_object import LiveObject
from keyturn.kube.resources import LEASE, SECRET
from keyturn.plan import Plan, check_patterns, other_owner
from keyturn.render.provenance import Origin, read_origins
from keyturn.rotation import first, secret, syncs, templates
from keyturn.rotation.copies import find_copies
from keyturn.rotation.holders import Holder, foreseen
from keyturn.rotation.journal import FORMAT, Journal, State, Step
from keyturn.rotation.request import Request, Values
from keyturn.stores.store import UnavailableError
from keyturn.stores.vault import leases, writes
from keyturn.values import Value
from keyturn.verdicts import Verdict

# Stands for a dynamic credential in the plan, which is made before there is one.
_UNISSUED = Value(b"yet to be issued")


@dataclass(repr=False)
class Proposal:
    request: Request
    # As it will be when the run begins.
    journal: Journal
    plan: Plan
    resumes: bool
    # What keeps the Secret in step with its store, if anything.
    sync: str | None
    holders: list[Holder] = field(default_factory=list)

    @property
    def has_work(self) -> bool:
        return self.journal.is_open

    @property
    def revokes(self) -> bool:
        return revokes(self.request, self.journal)


def revokes(request: Request, journal: Journal) -> bool:
    state = journal.state
    return bool((state.new_lease if state.back else state.lease) or (request.revoke and journal.outgoing))


async def propose(client: Client, request: Request) -> Proposal:
    ref, options = request.secret, request.options
    journal, live = await Journal.read(client, ref), await secret.read(client, ref)
    sync, resumes = other_owner(live, options.manager) if live else None, journal.is_open
    journal.owners = [request.keeper.owner] if request.keeper else []
    refusals = []
    if sync and (request.dynamic or request.kv is None):
        refusals.append(f"{sync} would overwrite {ref.qualified}; rotate the value at that source")
    if not resumes and (blocked := await syncs.obstacle(client, live)):
        refusals.append(blocked)
    if resumes:
        _check_same(request, journal)
    elif request.abort:
        raise InputError(f"no rotation of {ref.qualified} is under way")
    else:
        refusals += await _begin(client, request, journal, live, sync)
    state = journal.state
    if len(journal.old) > 1 and _hooks(request) and not all(map(_is_text, journal.old.values())):
        raise InputError("several keys reach --activate and --revoke as JSON, so their values must be UTF-8")
    if request.abort and not state.back:
        if state.step is Step.REVOKE:
            raise InputError("the old value may be revoked already, so there is no going back; run without --abort")
        if state.published and not journal.has_way_back:
            raise InputError(f"{ref} had no earlier value to go back to; run without --abort")
        turn_back(journal, "it was aborted")
    if state.step in (Step.FIRST, Step.DELIVER, Step.CONFIRM) and secret.held(live, state.keys) == journal.outgoing:
        # An apply of older input has undone the write.
        state.step = Step.WRITE
    values = journal.incoming or ({} if state.back else dict.fromkeys(state.keys, _UNISSUED))
    if secret.held(live, values) == values and state.arrived:
        plan = await secret.plan_delivery(client, ref, state.keys, options)
    else:
        plan = await secret.plan_write(client, request, values, options, by_sync=bool(sync))
    if not journal.is_open and any(reading.verdict is Verdict.STALE for reading in plan.statuses):
        refusals.append(f"{ref} has this value already, and some containers do not; run `keyturn refresh {ref}`")
    plan = plan.with_remarks(refusals)
    check_patterns(plan.snapshot.workloads, options)
    proposal = Proposal(request, journal, plan, resumes, sync)
    if not proposal.has_work or plan.refusals:
        return proposal
    if not resumes:
        state.first = first.choose(plan, request.first)
    copies = await find_copies(client, request, journal)
    copies.remember(journal)
    if not proposal.revokes:
        places = copies.keys | copies.literals
        notes = [f"{each.qualified} has a copy in {', '.join(names)}" for each, names in places.items()]
        plan = plan.with_remarks(notes=notes)
    proposal.plan = plan.with_remarks(notes=filter(None, [copies.unseen]))
    proposal.holders = foreseen(plan, copies, request, state.kv)
    await _check_rights(client, proposal)
    return proposal


def turn_back(journal: Journal, reason: str) -> None:
    state = journal.state
    if state.step is Step.ISSUE and not state.published:
        # No backend has seen the new value.
        state.step, journal.new = Step.REVOKE, {}
    else:
        state.step = Step.ACTIVATE
        if state.published and state.templates and journal.has_way_back:
            # A key that this rotation added must not keep the credential that is to be revoked.
            fields = {name: journal.old[key] for key, name in state.keys.items() if name}
            journal.old = templates.fill(state.templates, fields) | journal.old
    state.back, state.activated = reason, False


def _hooks(request: Request) -> list[str]:
    return [flag for flag, command in (("--activate", request.activate), ("--revoke", request.revoke)) if command]


def _check_same(request: Request, journal: Journal) -> None:
    state = journal.state
    if state.keys.keys() != request.keys.keys():
        what = f"is of key {', '.join(state.keys)}"
    elif state.dynamic != request.dynamic:
        what = f"is from {state.dynamic}" if state.dynamic else "is of a static value"
    elif state.templates != request.templates:
        what = "has another --template"
    elif request.kv != "" and state.kv != (request.kv or ""):
        what = f"goes to {state.kv or 'no store'}"
    elif missing := [flag for flag in state.hooks if flag not in _hooks(request)]:
        what = f"was begun with {' and '.join(missing)}"
    elif request.values and not request.generated and request.values != journal.new:
        what = "has another new value"
    else:
        return
    raise InputError(
        f"a rotation of {request.secret.qualified} is unfinished, and {what}; run its command again,"
        " with --abort to go back"
    )


async def _begin(
    client: Client, request: Request, journal: Journal, live: LiveObject | None, sync: str | None
) -> list[str]:
    """Fills in the journal, and gives the reasons to refuse."""
    ref, old = request.secret, secret.held(live, request.keys)
    # A dynamic credential may be the Secret's first.
    missing = request.keys.keys() - old.keys() - request.templates.keys()
    if missing and (old or not request.dynamic) and not request.keeper:
        if live is None:
            raise InputError(f"there is no {ref} in namespace {ref.namespace}")
        way = "name the one that it has with --username-key or --password-key" if request.dynamic else "see --key"
        raise InputError(f"{ref.qualified} has no key {', '.join(sorted(missing))}; {way}")
    if request.values == old and old:
        journal.new = old
        return []
    if request.revoke and request.values and _trimmed(request.values) == _trimmed(old):
        raise InputError("the new value is the old one but for white space, so --revoke could retire both")
    kept = journal.state.kept
    lease = next((each for each in kept if request.keys.keys() & each.keys), None)
    if lease and secret.held(live, lease.keys).keys() - request.keys.keys():
        raise InputError(
            f"{', '.join(lease.keys)} of {ref.qualified} come from one lease; rotate them together, with a template"
            " for each that was made by one"
        )
    templates.check(request.templates)
    journal.old, journal.new = old, dict(request.values)
    journal.state = state = State(FORMAT, Step.ISSUE, dict(request.keys), request.dynamic, hooks=_hooks(request))
    state.templates = dict(request.templates)
    state.lease, state.kept = lease, [each for each in kept if each != lease]
    if request.dynamic or request.kv is None or live is None:
        return []
    return await _find_store(client, request, journal, live, sync)


async def _find_store(
    client: Client, request: Request, journal: Journal, live: LiveObject, sync: str | None
) -> list[str]:
    """Without --kv, it is the path that the Secret was rendered from and that has its present value."""
    ref, state = request.secret, journal.state
    origins = [origin for origin in read_origins(live.body) if origin.found]
    origins += map(Origin, await syncs.source_paths(client, live))
    found: dict[str, dict[str, str]] = {}
    unread = []
    for path in [request.kv] if request.kv else dict.fromkeys(origin.path for origin in origins):
        try:
            if fields := _fields(journal.old, await request.in_vault(path, writes.read_strings)):
                found[path] = fields
        except KeyturnError as error:
            if request.kv or isinstance(error, UnavailableError):
                raise
            unread.append(path)
    if len(found) == 1:
        [(state.kv, state.keys)] = found.items()
        if not all(map(_is_text, journal.new.values())):
            raise InputError("Vault's KV engine holds text, and the new value is not UTF-8")
        if any(origin.path == state.kv and origin.requested for origin in origins):
            return [f"{ref.qualified} is rendered from a fixed version of {state.kv}, and would get the old value back"]
        return []
    if request.kv:
        return [f"no one field of {request.kv} has what {ref.qualified} holds now; bring the two into step first"]
    if sync:
        return [f"{sync} would overwrite {ref.qualified}; name the Vault path that feeds it with --kv"]
    if found or unread:
        return [
            f"{ref.qualified} is rendered from {', '.join(found or unread)}, and the next apply would bring the old"
            " value back; name a Vault KV 2 path with --kv, or give --no-store and update the source yourself"
        ]
    return []


def _fields(held: Values, stored: Values) -> dict[str, str] | None:
    """The field behind each key: that of its name, or else the only one with its value."""
    fields: dict[str, str] = {}
    for key, value in held.items():
        names = [key] if stored.get(key) == value else [name for name in stored if stored[name] == value]
        if len(names) != 1 or names[0] in fields.values():
            return None
        fields[key] = names[0]
    return fields


def _trimmed(values: Values) -> dict[str, bytes]:
    return {key: value.reveal().strip() for key, value in values.items()}


def _is_text(value: Value) -> bool:
    return value.reveal().decode(errors="ignore").encode() == value.reveal()


async def _check_rights(client: Client, proposal: Proposal) -> None:
    request, journal = proposal.request, proposal.journal
    await check_permissions(client, proposal.plan)
    lock = () if request.keeper else ("get", "create", "update")
    for kind, verbs in ((SECRET, ("create", "patch")), (LEASE, lock)):
        for verb in verbs:
            wanted = kind.permission(verb, journal.ref.namespace, "" if verb == "create" else journal.ref.name)
            if not await client.allows(wanted):
                raise Denied(wanted)
    if request.dynamic:
        await request.in_vault(request.dynamic, leases.check_rights)
    if journal.state.kv:
        await request.in_vault(journal.state.kv, writes.check_writable)
