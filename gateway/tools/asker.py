"""The person on whose behalf a tool acts, and the chats and sessions that they may reach."""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

import actors
from actors import Route, ToolError
from gateway.access.authors import API, CLIENTS
from gateway.config import targets, tools
from gateway.config.channels import accounts
from gateway.config.message import message_options
from gateway.config.settings import Settings

_HERE = ("current", "last", "origin", CLIENTS)


class Destination(msgspec.Struct, frozen=True):
    """A chat as a model names it. What is empty is taken from the current chat."""

    channel: str = ""
    to: str = ""
    account: str = ""
    thread: str = ""


class Reach:
    """What the config says of chats and sessions, for one agent's `tool`."""

    def __init__(self, settings: Settings, agent_id: str, tool: str) -> None:
        self.options = message_options(settings, agent_id)
        self.accounts = [account.channel_and_account for account in accounts(settings.config.channels)]
        self.withheld = set[str]() if self.options.may_send else {"message"}
        """The tools that `tool` must not be a way around: they are denied, or need an approval that it does not."""
        for name in {"message", "sessions_send"} - {tool}:
            is_denied = any(tools.matches(name, part.deny) for _, part in tools.sections(settings, agent_id))
            is_guarded = tools.is_guarded(settings, agent_id, name)
            if is_denied or (is_guarded and not tools.is_guarded(settings, agent_id, tool)):
                self.withheld.add(name)


class Asker:
    """Work that no person asked for, such as a heartbeat's or a webhook's, has one author for each role."""

    def __init__(self, context: actors.ToolContext, reach: Reach) -> None:
        self.context, self.host, self._reach = context, context.host, reach
        self.author = context.authority.author or _system_author(context)
        self.authority = replace(context.authority, author=self.author)
        self.home = self.author.session or context.session
        """The conversation in which they wrote. The tool may be running in a subagent of it, or in a job's run."""
        self.chat = context.route or self.author.chat
        self._is_client = self.author.chat is None and not self.author.id.startswith("system:")
        # An application's users write under its token, and are strangers to the gateway.
        is_api_user = self.author.id.startswith(f"{API}:") or actors.key_facts(self.home.key).kind == "api"
        self._is_guest = self.authority.role == "guest" or is_api_user

    async def route_to(self, wanted: Destination, default: Route | None) -> Route | None:
        """The chat that `wanted` names, which is `default` if it names none. `check` says whether it is theirs."""
        channel, to = wanted.channel.strip().lower(), wanted.to.strip()
        if to.lower() in _HERE or channel == CLIENTS:
            to = ""
        if channel in _HERE:
            channel = ""
        prefix, _, rest = to.partition(":")
        if (
            rest
            and any(prefix.lower() == name for name, _ in self._reach.accounts)
            and channel in ("", prefix.lower())
        ):
            channel, to = prefix.lower(), rest
        if default is None and not (channel or to):
            return None
        channel, account = self._account(channel, wanted.account, default)
        here = default if default is not None and _account_of(default) == (channel, account) else None
        target = targets.Target(to, wanted.thread.strip())
        if to and (here is None or to != here.to):
            try:
                target = targets.parse(channel, to, target.thread)
            except actors.Refused as refusal:
                raise ToolError(f"{refusal} For this chat, leave the target out.") from None
        if here is not None and (target.to in ("", here.to) or self._is_own_direct_chat(here, target.to)):
            return replace(here, thread=target.thread or here.thread)
        if not to:
            raise ToolError(f"Name the chat on {channel}, by its id.")
        route = Route(channel, target.to, account, target.thread)
        return replace(route, kind=target.kind or await self._kind_of(route))

    def check(self, route: Route) -> None:
        """Raise `ToolError` unless they may have the agent write to this chat."""
        options, own = self._reach.options, [chat for chat in (self.context.route, self.author.chat) if chat]
        sessions = [self.context.session, self.home]
        if not any(is_same_chat(route, chat) and route.thread == chat.thread for chat in own):
            if self._is_guest or self.authority.role != "owner" or not self._may_use("message"):
                raise ToolError(
                    "Only an owner may have you write to another chat or thread, and only where the tool policy "
                    "allows it. Leave the target out."
                )
            is_near = self.chat is not None and route.channel == self.chat.channel
            is_allowed = options.within_provider if is_near else options.across_providers
            if not is_allowed and not any(is_same_chat(route, chat) for chat in own):
                key = "allowWithinProvider" if is_near else "allowAcrossProviders"
                raise ToolError(
                    f"Writing to that chat is off (tools.message.crossContext.{key}). Leave the target out."
                )
            if session := self._session_of(route):
                sessions.append(session)
        if not all(self.host.session(one.key, one.agent).may_send(route) for one in sessions):
            raise ToolError("The send policy (session.sendPolicy) denies that chat.")

    def session_named(self, key: str) -> str | None:
        """The full key, if they may have a turn run there. That would show them what the session holds."""
        address = self.host.session(key, self.home.agent).address
        if address == self.home:
            return address.key
        if self._is_guest or actors.is_incognito(address.key):
            return None
        if self._is_client:  # A token that may write reaches every session.
            return address.key
        visibility = self.host.spec(address.agent).visibility or (
            "tree" if self.host.routing.isolates_dms else "all"
        )
        in_private = self.chat is None or self.chat.kind == "direct"
        reaches = visibility in ("agent", "all") and self._may_use("sessions_send")
        return address.key if reaches and in_private and self.authority.role == "owner" else None

    async def visible(self, jobs: list[actors.Job]) -> list[actors.Job]:
        """Of their own jobs, those that may be named here: where others read along, only those that were set here."""
        if self.chat is not None and (
            self.chat.kind != "direct" or not is_same_chat(self.chat, self.author.chat)
        ):
            return [job for job in jobs if job.author and is_same_chat(self.chat, job.author.chat)]
        here = self.context.session
        if actors.key_facts(here.key).synthetic:
            here = self.home
        row = await self.host.session(here.key, here.agent).row()
        is_shared = row is not None and (row.took_group_input or len(row.senders) > 1)
        kind = actors.key_facts(here.key).kind
        is_anothers = here != self.home or kind == "group" or (kind == "direct" and self._is_client)
        if not (is_anothers or is_shared):
            return jobs
        return [job for job in jobs if job.author and job.author.session == here]

    def _may_use(self, tool: str) -> bool:
        return self.authority.allows(tool) and tool not in self._reach.withheld

    def _account(self, channel: str, written: str, default: Route | None) -> tuple[str, str]:
        known = self._reach.accounts
        channels = {name for name, _ in known}
        if not channel and (default is not None or len(channels) == 1):
            channel = default.channel if default is not None else channels.pop()
        candidates = [account for name, account in known if name == channel]
        if written.strip():
            account = actors.slug(written)
        elif default is not None and default.channel == channel:
            account = _account_of(default)[1]
        else:
            account = candidates[0] if len(candidates) == 1 else "default"
        if account not in candidates:
            if self._is_guest:  # Which bots there are is not theirs to learn.
                raise ToolError("That channel or account is unknown here. Leave both out.")
            listed = ", ".join(f"{name} (accountId {one})" for name, one in known) or "none"
            raise ToolError(f"Name a channel and account that are configured. There are: {listed}.")
        return channel, account

    def _is_own_direct_chat(self, chat: Route, to: str) -> bool:
        """On some services a direct chat has another id than its person."""
        is_theirs = chat.kind == "direct" and is_same_chat(chat, self.author.chat)
        return is_theirs and self.author.id == f"{chat.channel}:{_peer_id(chat.channel, to)}"

    async def _kind_of(self, route: Route) -> str:
        """The send policy tells groups from people, and a bridge's ids do not show which they are."""
        as_group = replace(route, kind="group")
        for place in {as_group, replace(as_group, thread="")}:
            session = self._session_of(place)
            if session and await self.host.session(session.key, session.agent).row():
                return "group"
        return "direct"

    def _session_of(self, route: Route) -> actors.Address | None:
        """The session that is this chat's alone, if it has one."""
        peer = actors.Peer(route.kind, _peer_id(route.channel, route.to))
        with suppress(actors.NoAgent):
            routed = self.host.routing.route(
                actors.Origin(route.channel, peer, route.account, thread_id=route.thread or None)
            )
            if routed.scope != "main":
                return actors.Address(routed.agent, routed.key)
        return None


def _system_author(context: actors.ToolContext) -> actors.Author:
    """The run of a job that has no author is a job's run all the same, and so may not breed."""
    key = context.session.key
    in_job = actors.key_facts(key).kind == "automation" and ":run:" in key
    return actors.Author(f"system:{context.authority.role}", context.session, context.route, int(in_job))


def is_same_chat(route: Route, other: Route | None) -> bool:
    """Whatever their threads."""
    return other is not None and (_account_of(route), route.to) == (_account_of(other), other.to)


def _account_of(route: Route) -> tuple[str, str]:
    return route.channel, route.account or "default"


def _peer_id(channel: str, to: str) -> str:
    """Only on Discord does a route keep the prefix, since there a person's id looks like a channel's."""
    return to.removeprefix("user:") if channel == "discord" else to
