"""The life of a wait: it is opened by a call, ended once, and retired when nothing is left of its run.

A session holds a run's waits until then, ended or not. So a call that runs again finds what each of them came to, and
no two waits of a run get one id.
"""

import hashlib
import itertools
import math
from collections.abc import Iterable

from msgspec.structs import replace

from actors import events
from actors.core.session.draft import Draft, Waits
from actors.model.addresses import Route
from actors.model.client_tools import CLIENT_WAIT, ClientTools, is_client_wait
from actors.model.commands import Resolve
from actors.model.dates import MINUTE_MS
from actors.model.errors import Conflict, NotFound, Refused
from actors.model.inputs import Input
from actors.model.records import Caller, StoredWait
from actors.model.rich_channel import Button
from actors.model.text import cut_middle
from actors.model.turn_commands import OpenWait
from actors.model.waits import ALLOWED, ALLOWED_ALWAYS, DENIED, Wait, WaitEnd

WAITS_MAX = 1000
APPROVAL = "approval-"
NEEDS_APPROVAL = "This needs approval. You will get an answer once that has been decided."


def open_wait(draft: Draft, wanted: OpenWait) -> None:
    """Repeating this, as a call does after a crash, changes nothing."""
    of_call = [one for one in draft.waits.values() if one.call_id == wanted.call_id]
    if any(one.name == wanted.name for one in of_call):
        return
    _refuse_if_full(draft)
    lead, detached = draft.running[0], any(one.wait.detached for one in of_call)
    caller = next((one.caller for one in of_call), None) or Caller(
        wanted.call,
        draft.run_ids,
        lead.authority,
        lead.route,
        lead.context,
        draft.row.handed_to,
        lead.delegation,
    )
    wait_id, early = _id_for(draft, wanted, caller)
    wait = Wait(
        wait_id,
        wanted.kind,
        draft.address.key,
        early.wait.run_id if early else caller.run_ids[0],
        draft.now,
        deadline=None if wanted.timeout_s is None else draft.now + round(1000 * wanted.timeout_s),
        tool=wanted.tool.name,
        arguments=wanted.tool.arguments if wanted.kind == "approval" else "",
        target=wanted.child.address if wanted.child else None,
        detached=detached,
        calls=wanted.client_calls,
        approval=wanted.approval,
    )
    child_run = wanted.child.run_id if wanted.child else ""
    others = tuple(run_id for run_id in caller.run_ids if run_id != wait.run_id)
    stored = StoredWait(wait, wanted.call_id, wanted.name, caller, child_run, shared_with=others)
    if early is not None:
        draft.put_wait(replace(stored, end="resolved", value=early.value))
        return
    draft.put_wait(stored)
    draft.events.append(events.WaitOpened(draft.address, caller.run_ids, wait))
    draft.reason = draft.reason or "wait"
    if wait.kind == "approval":
        _ask_for_approval(draft, lead, wait)


def chat_of(input: Input) -> tuple[str, Route] | None:
    """The key and the route of the chat that waits for an input: its own, or the one that delegated it."""
    if input.route is not None:
        return input.key, input.route
    if (delegation := input.delegation) is None:
        return None
    return (delegation.parent.key, delegation.route) if delegation.route else delegation.chat


def _chat_to_ask(lead: Input) -> tuple[str, Route] | None:
    """A person's job asks where it was set. Its reply may go to other people, who must not be shown its calls."""
    author = lead.authority.author
    if author is None or not author.depth:
        return chat_of(lead)
    return (author.session.key, author.chat) if author.session and author.chat else None


def _ask_for_approval(draft: Draft, lead: Input, wait: Wait) -> None:
    chat, has_command = _chat_to_ask(lead), draft.rules.policy.chat_commands
    question = f"{describe(wait)}\nThis needs approval. {_how_to_decide(wait)}"
    may_decide = has_command and lead.authority.role == "owner"
    buttons = _buttons_for(wait)
    if chat is not None:
        asked = _in_chat(replace(lead, key=chat[0]), chat[1])
        if may_decide:
            draft.tell(asked, question, wait.id, buttons=buttons)
        else:
            draft.tell(asked, NEEDS_APPROVAL, wait.id)
    if wait.approval and has_command and not (may_decide and chat and draft.rules.may_send(*chat)):
        for number, route in enumerate(wait.approval.approvers):
            text = f"From {wait.key}:\n{question}"
            draft.tell(_in_chat(lead, route), text, f"{wait.id} {number}", buttons=buttons)


def _in_chat(lead: Input, route: Route) -> Input:
    """In another chat, the message's id would name another message."""
    return lead if route == lead.route else replace(lead, route=route, message_id="")


def _buttons_for(wait: Wait) -> tuple[Button, ...]:
    command = f"/approve {wait.id}"
    deny = Button("Deny", f"{command} deny")
    if not offers_always(wait):
        return Button("Approve", f"{command} allow-once"), deny
    return (
        Button("Allow once", f"{command} allow-once"),
        Button("Allow always", f"{command} allow-always"),
        deny,
    )


def _how_to_decide(wait: Wait) -> str:
    if wait.approval is None:
        return f"Send /approve {wait.id}, or /approve {wait.id} deny."
    choices = "allow-once, allow-always or deny" if offers_always(wait) else "allow-once or deny"
    within = f" within {math.ceil((wait.deadline - wait.at) / MINUTE_MS)} min" if wait.deadline else ""
    return f"Send /approve {wait.id} {choices}{within}."


def offers_always(wait: Wait) -> bool:
    return wait.approval is not None and wait.approval.offers_always


def describe(wait: Wait) -> str:
    if wait.approval is not None and wait.approval.text:
        return wait.approval.text
    return f"{wait.tool} {cut_middle(wait.arguments, 1000)}"


def resolve(draft: Draft, command: Resolve, retired: StoredWait | None) -> None:
    """`retired` is the wait of that run and id, if the session has let go of it."""
    run_id, wait_id = command.run_id, command.wait_id
    live = (
        one
        for one in draft.waits.values()
        if one.wait.id == wait_id and run_id in (one.wait.run_id, *one.shared_with)
    )
    stored = next(live, retired)
    if command.results:
        _take_results(draft, command, stored)
    elif stored is None:
        _resolve_ahead(draft, command)
    elif stored.wait.kind == "client":
        raise Refused(f"The wait {wait_id} is for the results of a client's tools. Only that client ends it.")
    elif stored.wait.kind in ("sleep", "run"):
        raise Refused(f"The wait {wait_id} ends by itself. To end it sooner, stop its run.")
    elif (
        stored.wait.kind == "approval" and command.value == ALLOWED_ALWAYS and not offers_always(stored.wait)
    ):
        raise Refused(f"The call of {wait_id} can be allowed only once. Approve or deny it.")
    elif stored.wait.kind == "approval" and command.value not in (ALLOWED, ALLOWED_ALWAYS, DENIED):
        raise Refused(f"The wait {wait_id} is an approval. Resolve it with True or False.")
    elif stored.end is None:
        end_wait(draft, stored, "resolved", command.value)
    elif stored.end != "resolved":
        how = "has timed out" if stored.end == "timed-out" else "was cancelled"
        raise Conflict(f"The wait {wait_id} is over: it {how}, and nothing waits there.")
    elif stored.value != command.value:
        raise Conflict(f"The wait {wait_id} was already resolved in another way, which stands.")


def _take_results(draft: Draft, command: Resolve, stored: StoredWait | None) -> None:
    if stored is None or stored.wait.kind != "client" or stored.end not in (None, "resolved"):
        raise NotFound("The run does not wait for these results, or no longer. Send them as a new message.")
    if len(command.results) != len(stored.wait.calls):
        raise Refused(
            f"There were {len(stored.wait.calls)} calls, and there are {len(command.results)} results. "
            "Give one for each call."
        )
    if stored.end is None:
        tools = command.tools
        if tools == tools_in_force(draft.running[0], draft.waits.values()):
            tools = None  # A long turn would otherwise hold a copy of them for each round.
        end_wait(draft, replace(stored, results=command.results, tools=tools), "resolved", command.value)
    elif stored.value != command.value:
        raise Conflict("These calls already have other results, which stand. Send a new message instead.")


def tools_in_force(lead: Input, waits: Iterable[StoredWait]) -> ClientTools | None:
    """The sender's tools that came with the turn's latest results, or else with its message."""
    if lead.client_tools is None:
        return None
    given = [one for one in waits if one.tools is not None and one.wait.run_id == lead.run_id]
    latest = max(given, key=lambda one: int(one.wait.id.removeprefix(CLIENT_WAIT)), default=None)
    return lead.client_tools if latest is None else latest.tools


def end_wait(draft: Draft, stored: StoredWait, how: WaitEnd, value: str = "") -> StoredWait:
    assert stored.end is None and stored.caller is not None
    ended = replace(stored, end=how, value=value)
    draft.put_wait(ended)
    approved = value != DENIED if stored.wait.kind == "approval" and how == "resolved" else None
    always = bool(approved) and value == ALLOWED_ALWAYS
    draft.events.append(
        events.WaitClosed(draft.address, stored.caller.run_ids, stored.wait, how, approved, always)
    )
    draft.reason = draft.reason or "wait"
    return ended


def time_out(draft: Draft, now: int) -> None:
    for stored in draft.waits.values():
        if stored.end is None and stored.wait.deadline is not None and stored.wait.deadline <= now:
            end_wait(draft, stored, "timed-out")


def close_call(draft: Draft, call_id: str) -> None:
    """The call has its result, or will never get one. Any wait that it left open is cancelled."""
    for stored in draft.waits.values():
        if stored.call_id == call_id and stored.caller is not None:
            ended = stored if stored.end else end_wait(draft, stored, "cancelled")
            draft.put_wait(replace(ended, caller=None, results=()))


def detached_calls(waits: Waits) -> dict[str, Caller]:
    """By call id, those that have no result yet."""
    return {one.call_id: one.caller for one in waits.values() if one.caller is not None and one.wait.detached}


def spelled_out(caller: Caller) -> str:
    """A detached call, for a model from whose view a reset or a compaction may have taken it."""
    return f"{caller.call.name} {cut_middle(caller.call.arguments, 2000)}"


def awaited_children(waits: Waits) -> set[str]:
    """The ids of the delegated runs that detached calls wait for."""
    return {one.child_run for one in waits.values() if one.child_run and one.wait.detached and not one.end}


def retire(draft: Draft) -> None:
    """Let go of the waits of runs that are over, and keep the timer at the soonest deadline of the rest."""
    runs = {input.run_id for input in draft.inputs}
    runs.update(run_id for caller in detached_calls(draft.waits).values() for run_id in caller.run_ids)
    for stored in draft.waits.values():
        if stored.wait.run_id not in runs:
            ended = stored if stored.end else end_wait(draft, stored, "cancelled")
            draft.put_wait(replace(ended, caller=None, retired_at=draft.now))
    deadlines = [one.wait.deadline for one in draft.waits.values() if one.end is None and one.wait.deadline]
    if deadlines:
        draft.set_timer_at("wait", min(deadlines))
    else:
        draft.clear_timers("wait")


def _resolve_ahead(draft: Draft, command: Resolve) -> None:
    """Keep the value for a `wait_for` that has yet to begin. Nobody can approve what they have not seen."""
    may_yet_wait = any(input.run_id == command.run_id for input in draft.inputs) or any(
        command.run_id in caller.run_ids for caller in detached_calls(draft.waits).values()
    )
    if not may_yet_wait or command.wait_id.startswith(APPROVAL) or is_client_wait(command.wait_id):
        raise NotFound(f"The run has no wait {command.wait_id}. Its status lists those that it has.")
    _refuse_if_full(draft)
    wait = Wait(command.wait_id, "signal", draft.address.key, command.run_id, draft.now)
    draft.put_wait(StoredWait(wait, end="resolved", value=command.value))


def _id_for(draft: Draft, wanted: OpenWait, caller: Caller) -> tuple[str, StoredWait | None]:
    """The new wait's id, and the resolution that has arrived for it ahead of time, if any."""
    if wanted.kind == "client":
        return wanted.name, None
    if wanted.kind != "signal":
        digest = hashlib.blake2b(f"{wanted.call_id} {wanted.name}".encode(), digest_size=6).hexdigest()
        return f"{wanted.kind}-{digest}", None
    for number in itertools.count(1):
        wait_id = wanted.label if number == 1 else f"{wanted.label}#{number}"
        same = [draft.waits[run_id, wait_id] for run_id in caller.run_ids if (run_id, wait_id) in draft.waits]
        if not any(one.call_id for one in same):
            break
    return wait_id, same[0] if same else None


def _refuse_if_full(draft: Draft) -> None:
    if len(draft.waits) >= WAITS_MAX:
        raise Refused(
            f"This session's runs have {WAITS_MAX} waits already. Let them end, or stop the session."
        )
