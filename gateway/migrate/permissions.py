"""Brings paired senders and exec allowlists. One that either side has since revoked stays revoked."""

from collections import Counter
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

import actors
from gateway.access import exec_rules
from gateway.channels.pairing import book
from gateway.config.channels import SERVICES, Account, Keys, accounts
from gateway.config.exec import Rule, rule_problem
from gateway.config.settings import Settings
from gateway.config.source import member
from gateway.files import read_private, write_private
from gateway.migrate.copying import make_parents
from gateway.migrate.installation import Records, items
from gateway.migrate.ledger import digest
from gateway.migrate.move import Move

_PRESENT = "present"
_STRICTEST = {"security": ("deny", "allowlist", "full"), "ask": ("always", "on-miss", "off")}


def paired_people(records: Records) -> list[book.Person]:
    people = []
    for channel, account, entry in records.paired:
        service = str(channel).strip().lower()
        (sender,) = Account(service, "", "", Keys()).senders([actors.safe_text(str(entry))])
        if service == "slack":  # Older releases stored its ids in lower case.
            sender = sender.upper()
        if sender not in ("", "*"):
            people.append(book.Person(service, actors.slug(str(account)) or "default", sender))
    return list(dict.fromkeys(people))


def bring_paired(move: Move, records: Records, settings: Settings | None) -> None:
    people = paired_people(records)
    theirs = {_name_of(one): one for one in people if one.channel in SERVICES}
    if theirs or move.ledger.brought("paired"):
        ours = {_name_of(one.person): one.person for one in book.read(move.state_dir).paired}
        new, revoked = _merge(move, "paired", list(theirs), set(ours), records.is_whole)
        if not move.dry_run:
            book.store_paired(move.state_dir, [theirs[name] for name in new], actors.system_clock())
            for name in revoked:
                rest = book.read(move.state_dir).without(ours[name])
                write_private(move.state_dir / book.FILE, msgspec.json.encode(rest))
        move.ledger.save()
        people = [one for one in people if _name_of(one) in (*ours, *new) or one.channel not in SERVICES]
    configured = {
        one.channel_and_account: one for one in (accounts(settings.config.channels) if settings else ())
    }
    for (channel, account), count in Counter((one.channel, one.account) for one in people).items():
        where, own = f"Paired senders of {channel} ({account})", configured.get((channel, account))
        if channel not in SERVICES:
            move.notes.no_counterpart(where, f"There is no such channel here, so the {count} are left out.")
        elif settings is not None and own is not None and own.pairs:
            move.notes.works(where, str(count))
            _note_guests(move, settings)
        else:
            path = own.path if own else f"channels.{channel}"
            move.notes.step(where, f'The {count} are stored. They count once {path} has dmPolicy: "pairing".')


def _note_guests(move: Move, settings: Settings) -> None:
    has_owner = any(one.is_owner for one in book.read(move.state_dir).paired)
    if not has_owner and not settings.config.commands.owner_allow_from:
        move.notes.step(
            "Paired senders", "They are guests. Name yourself in commands.ownerAllowFrom to be the owner."
        )


def bring_allowlists(move: Move, records: Records) -> bool:
    """Returns whether OpenClaw has any rule."""
    written = {"": member(records.approvals, "defaults")}
    # `default` is an older name of `main`, whose own modes must win.
    for name in sorted(member(records.approvals, "agents"), key=lambda name: name != "default"):
        agent = name if name == "*" else actors.slug("main" if name == "default" else name) or "main"
        own, earlier = member(records.approvals, "agents", name), written.get(agent, {})
        written[agent] = (
            earlier | own | {"allowlist": items(earlier.get("allowlist")) + items(own.get("allowlist"))}
        )
    if not any(written.values()) and not move.ledger.brought("rule"):
        return False
    file = move.state_dir / exec_rules.FILE
    before = exec_rules.decoded(read_private(file))
    ours = {"": before.defaults} | before.agents
    our_rules = {_rule_name(agent, rule): (agent, rule) for agent in ours for rule in ours[agent].allowlist}
    rules = {
        _rule_name(agent, rule): (agent, rule) for agent in written for rule in _rules(move, written[agent])
    }
    new, revoked = _merge(move, "rule", list(rules), set(our_rules), records.is_whole)
    kept = [*(one for name, one in our_rules.items() if name not in revoked), *(rules[name] for name in new)]
    policies = {}
    for agent in ours | written:
        allowlist = [rule for owner, rule in kept if owner == agent]
        if len(allowlist) > exec_rules.RULES_MAX:
            move.notes.problem(
                f"Allowlist of {agent}", f"Only its first {exec_rules.RULES_MAX} rules are kept."
            )
        policy = replace(ours.get(agent, exec_rules.Policy()), allowlist=allowlist[: exec_rules.RULES_MAX])
        policies[agent] = _with_modes(move, agent, policy, written.get(agent, {}))
    after = replace(before, defaults=policies.pop(""), agents=policies)
    if after != before and not move.dry_run:
        make_parents(file)
        write_private(file, msgspec.json.encode(after))
    move.ledger.save()
    _report(move, [rule for name, (_, rule) in rules.items() if name in our_rules or name in new], written)
    return bool(rules)


def _merge(
    move: Move, kind: str, theirs: list[str], ours: set[str], is_whole: bool
) -> tuple[list[str], list[str]]:
    """The names to add, and those to remove because OpenClaw no longer has them."""
    new = []
    for name in theirs:
        if move.ledger.judge(kind, name, _PRESENT, _PRESENT if name in ours else None) == "take":
            move.ledger.note(kind, name, _PRESENT)
            new.append(name)
    gone = move.ledger.brought(kind).keys() - theirs if is_whole else set()
    for name in gone:
        move.ledger.forget(kind, name)
    return new, [name for name in gone if name in ours]


def _name_of(person: book.Person) -> str:
    return f"{person.channel} {person.account} {person.sender}"


def _rule_name(agent: str, rule: Rule) -> str:
    return digest((agent, rule.pattern, rule.arg_pattern))


def _rules(move: Move, policy: dict[str, Any]) -> list[Rule]:
    rules = []
    for entry in items(policy.get("allowlist")):
        fields = {"pattern": entry} if isinstance(entry, str) else member(entry)
        rule, known = None, ("pattern", "argPattern", "id", "source", "commandText")
        with suppress(msgspec.MsgspecError, UnicodeError):
            rule = msgspec.json.decode(
                msgspec.json.encode({key: fields.get(key) for key in known}), type=Rule
            )
        if rule is None or rule_problem(rule):
            move.notes.problem(
                "Exec allowlist", "A rule is malformed, and left out. Its command will ask for approval."
            )
        else:
            rules.append(rule)
    return rules


def _with_modes(
    move: Move, agent: str, policy: exec_rules.Policy, written: dict[str, Any]
) -> exec_rules.Policy:
    for key, choices in _STRICTEST.items():
        if written.get(key) is not None:
            theirs = written[key] if written[key] in choices else choices[0]
            if move.ledger.judge("mode", f"{agent} {key}", theirs, getattr(policy, key)) == "take":
                move.ledger.note("mode", f"{agent} {key}", theirs)
                policy = replace(policy, **{key: theirs})
    return policy


def _report(move: Move, rules: list[Rule], written: dict[str, dict[str, Any]]) -> None:
    bound = sum(
        rule.pattern.startswith("=") or (rule.arg_pattern or "").startswith("sha256:") for rule in rules
    )
    if len(rules) > bound:
        move.notes.works("Rules of exec allowlists", str(len(rules) - bound))
    if bound:
        move.notes.step(
            "Exec allowlist",
            f"{bound} rules allow one exact command in one folder. Approve each again if it asks.",
        )
    for key, meaning in (("autoAllowSkills", "A skill's programs"), ("mcpTools", "Guarded MCP tools")):
        if any(policy.get(key) for policy in written.values()):
            move.notes.no_counterpart(
                f"{key} of the exec approvals", f"{meaning} ask for approval like any other."
            )
