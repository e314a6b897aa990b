"""A rotation's leases. The journal knows of each before Vault is asked for it."""

import asyncio
import time
from functools import partial

from keyturn.cluster.client import Client
from keyturn.errors import InputError, KeyturnError
from keyturn.rotation import templates
from keyturn.rotation.journal import Journal, Lease
from keyturn.rotation.request import Request, Stopped
from keyturn.stores.vault import leases

# A token and a lease of the same TTL are not made in the same instant.
_SLACK_SECONDS = 5
_SAME_SECONDS = 2
_REVOKE_SECONDS = 60


class ShortToken(KeyturnError):
    """The credential would die with its token, before its lease says."""


async def issue(client: Client, request: Request, journal: Journal) -> None:
    """Fills in the journal's new values and lease, for the caller to save."""
    state, path = journal.state, request.dynamic
    # The last may have a request still under way, and Vault keeps a lease that it grants to a token just revoked.
    for accessor in state.strays[:-1]:
        await request.in_vault(path, partial(leases.revoke, accessor=accessor))
    owner = await request.in_vault(path, leases.new_owner)
    state.strays = [*state.strays[-1:], owner.accessor]
    await journal.save(client)
    now = client.clock.now()
    issued = await request.in_vault(path, partial(leases.issue, owner=owner))
    state.strays.pop()
    expires = now + min(issued.lease_seconds, issued.token_seconds)
    tag = request.keeper.tag if request.keeper else ""
    state.new_lease = Lease(issued.lease_id, owner.accessor, now, expires, path, tuple(state.keys), tag)
    if missing := set(templates.FIELDS) - issued.fields.keys():
        raise InputError(f"{path} gives no field {', '.join(sorted(missing))}")
    # A keeper lives with a short token, but not with one that a rotation brings no further.
    last = state.lease
    is_futile = last and abs(expires - last.expires) < _SAME_SECONDS < (now - last.issued) / 2
    if issued.token_seconds + _SLACK_SECONDS < issued.lease_seconds and (is_futile or not request.keeper):
        raise ShortToken(
            f"the Vault token expires in {issued.token_seconds:.0f} s, and would take with it a lease of"
            f" {issued.lease_seconds:.0f} s; use a token that lasts longer, or give the role a shorter TTL"
        )
    plain = {key: issued.fields[name] for key, name in state.keys.items() if name}
    journal.new = plain | templates.fill(state.templates, issued.fields)


async def has_ended(client: Client, request: Request, lease: Lease | None) -> bool:
    if lease is None:
        return False
    is_live = partial(leases.is_live, lease_id=lease.id)
    return client.clock.now() > lease.expires or not await request.in_vault(lease.path, is_live)


async def revoke(request: Request, journal: Journal, lease: Lease | None) -> None:
    """The lease and all strays. Returns when the database has dropped the lease's user."""
    for accessor in journal.state.strays:
        await request.in_vault(request.dynamic, partial(leases.revoke, accessor=accessor))
    if lease is None:
        return
    await request.in_vault(lease.path, partial(leases.revoke, accessor=lease.accessor))
    await request.in_vault(lease.path, partial(leases.hasten, lease_id=lease.id))
    began = time.monotonic()
    while await request.in_vault(lease.path, partial(leases.is_live, lease_id=lease.id)):
        if (waited := time.monotonic() - began) > min(_REVOKE_SECONDS, request.options.timeout):
            raise Stopped(f"Vault has not managed to revoke the lease; `vault lease revoke -sync {lease.id}` says why")
        await asyncio.sleep(min(0.05 + waited / 2, 5))
