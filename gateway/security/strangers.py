"""Which agents can be reached by someone who is on no list."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import product

import actors
from gateway.channels.adapter import Heard
from gateway.channels.catalog import adapter_class
from gateway.channels.gatekeeper import Turned, judge
from gateway.config.channels import Account, accounts
from gateway.config.guilds import entries
from gateway.config.settings import Settings
from gateway.config.tools import fits

STRANGER = "anyone else"


def open_doors(settings: Settings, specs: Sequence[actors.AgentSpec]) -> dict[str, list[str]]:
    """For each such agent, the ways in, in words."""
    doors = defaultdict[str, list[str]](list)
    for account in accounts(settings.config.channels):
        if "*" in account.dm_senders:
            for agent in _routed_to(settings.routing, account, direct=True):
                doors[agent].append(f"the open direct messages of {account.path}")
        if has_open_groups(account):
            for agent in _routed_to(settings.routing, account, direct=False):
                doors[agent].append(f"the open groups of {account.path}")
    by_id, ahead = {spec.id: spec for spec in specs}, sorted(doors)
    while ahead:
        agent = ahead.pop(0)
        patterns = _passes_work_to(settings.routing, by_id[agent])
        for other in by_id:
            if other not in doors and fits(other, patterns):
                doors[other].append(f"the session tools of {agent}, which strangers reach")
                ahead.append(other)
    return dict(doors)


def has_open_groups(account: Account) -> bool:
    """A `*` among the senders or the groups can open them as the policy does, so the channel's own judge is asked."""
    channel, _ = account.channel_and_account
    routes = [actors.Route(channel, STRANGER, kind="group")]
    routes += [route for _, route, _ in entries(account) if route.guild == "*"]
    admits_members = adapter_class(account.service).listed_groups_admit_members
    for route in routes:
        heard = Heard(
            id="", text="", origin=actors.Origin(channel), route=route, sender=STRANGER, mentioned=True
        )
        verdict = judge(account, heard, (), listed_admits_members=admits_members, attached=False)
        if not isinstance(verdict, Turned):
            return True
    return account.keys.group_policy == "open"


def _routed_to(routing: actors.Routing, account: Account, *, direct: bool) -> set[str]:
    """One person's own binding is not a stranger's; a group's and a guild's are, and a role's is not."""
    channel, account_id = account.channel_and_account
    peers = [actors.Peer("direct" if direct else "group", STRANGER)]
    if not direct:
        peers += [one.peer for one in routing.bindings if one.peer and one.peer.kind != "direct"]
    agents = set[str]()
    guilds = {None} if direct else {None, *(binding.guild for binding in routing.bindings)}
    for team, guild, peer in product({None, *(binding.team for binding in routing.bindings)}, guilds, peers):
        with suppress(actors.Refused):
            origin = actors.Origin(channel, peer, account_id, guild_id=guild, team_id=team)
            agents.add(routing.route(origin).agent)
    return agents


def _passes_work_to(routing: actors.Routing, spec: actors.AgentSpec) -> list[str]:
    """Globs of the agents that it can give a task to unasked. They carry it out with their own tools."""
    free = {
        one.schema.name for one in spec.fixed_tools if isinstance(one, actors.Tool) and not one.needs_approval
    }
    sees_all = spec.visibility == "all" or (spec.visibility is None and not routing.isolates_dms)
    written_to = spec.reach if sees_all and "sessions_send" in free else ()
    return [*written_to, *(spec.spawn_agents if "sessions_spawn" in free else ())]
