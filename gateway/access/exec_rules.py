"""The stored allowlists: what `allow-always` and `exec.approvals.set` have added to those of the config.

The document has OpenClaw's shape. Its `security` and `ask` can only make the config's mode stricter.
"""

import hashlib

import msgspec
from msgspec.structs import replace

import actors
from gateway.config.exec import Ask, Rule, Security, rule_problem
from gateway.config.section import Section
from gateway.files import StateFiles

FILE = "exec/allowlist.json"
RULES_MAX = 1000
"""For one agent. Each command is checked against all of them."""


class Policy(Section, frozen=True, omit_defaults=True):
    security: Security | None = None
    ask: Ask | None = None
    allowlist: list[Rule] = []


class Document(Section, frozen=True):
    version: int = 1
    defaults: Policy = Policy()
    agents: dict[str, Policy] = {}

    def policies(self, agent: str) -> list[Policy]:
        return [self.defaults, *(self.agents[name] for name in ("*", agent) if name in self.agents)]

    def problem(self) -> str | None:
        if self.version != 1:
            return "The only version of the document is 1."
        policies = [self.defaults, *self.agents.values()]
        if any(len(policy.allowlist) > RULES_MAX for policy in policies):
            return f"An allowlist may have {RULES_MAX} entries. Remove some."
        return next(
            filter(None, (rule_problem(rule) for policy in policies for rule in policy.allowlist)), None
        )


def decoded(data: bytes) -> Document:
    try:
        document = msgspec.json.decode(data or b"{}", type=Document)
    except (msgspec.DecodeError, UnicodeError):
        document = None
    if document is None or document.problem():
        raise actors.StateError(
            f"{FILE} in the state folder is damaged, so no command runs. Mend it or delete it."
        )
    return document


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


async def add(files: StateFiles, agent: str, rule: Rule) -> None:
    """Adding it again changes nothing."""

    def change(data: bytes) -> bytes:
        document = decoded(data)
        policy = document.agents.get(agent, Policy())
        if rule in policy.allowlist:
            return data
        if len(policy.allowlist) >= RULES_MAX:
            raise actors.Refused(
                f"The allowlist has {RULES_MAX} entries, so the command was neither added nor run. "
                "Remove some with: trioclaw allowlist remove"
            )
        policy = replace(policy, allowlist=[*policy.allowlist, rule])
        return msgspec.json.encode(replace(document, agents=document.agents | {agent: policy}))

    await files.change(FILE, change)
