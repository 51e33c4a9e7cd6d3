"""Where a session is, and where a message comes from and goes to."""

from actors.model.value import Value


class Address(Value, frozen=True):
    """A session. The key alone is not enough: every agent may have one called `global`."""

    agent: str
    key: str


class Peer(Value, frozen=True):
    """The other end of a chat. `kind` is `direct`, `group` or `channel`."""

    kind: str
    id: str | int


class Route(Value, frozen=True):
    """Where a reply goes, with every id exactly as the channel gave it.

    `guild` and `name` are the chat's guild and its own name, on a service whose settings may go by them.
    """

    channel: str
    to: str
    account: str = ""
    thread: str = ""
    kind: str = "direct"
    guild: str = ""
    name: str = ""


class Origin(Value, frozen=True, rename="camel"):
    """Where on a channel a message came from: all that routing may look at."""

    channel: str
    peer: Peer | None = None
    account_id: str | None = None
    parent_peer: Peer | None = None
    guild_id: str | None = None
    team_id: str | None = None
    member_role_ids: tuple[str, ...] = ()
    thread_id: str | int | None = None
