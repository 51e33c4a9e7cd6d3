"""A turn's side of the tools that its sender runs: offering them, giving their calls out, and taking the results."""

from collections.abc import Collection

from actors.agent.turn.attempt import Attempt
from actors.core.session.waits import tools_in_force
from actors.model.backend import ToolSchema
from actors.model.client_tools import CLIENT_WAIT, ClientTools
from actors.model.errors import Refused
from actors.model.records import StoredWait
from actors.model.transcript import Entry, Usage
from actors.model.turn_commands import Spend

REQUIRED_TRIES = 3
ONE_AT_A_TIME = (
    "This call was not run, since only one may be made at a time. Make it again if you still need it."
)

_NONE = ClientTools()


class ClientStep:
    """It holds no `Tool`, so no call of a sender's tool can run here, and no tool of the agent can call one."""

    def __init__(self, attempt: Attempt, own_names: Collection[str]) -> None:
        self._attempt = attempt
        self.tools = tools_in_force(attempt.lead, attempt.waits.values()) or _NONE
        self._misses = 0
        self.check_names(own_names)

    @property
    def schemas(self) -> tuple[ToolSchema, ...]:
        return self.tools.schemas

    def offers(self, name: str) -> bool:
        return any(schema.name == name for schema in self.schemas)

    def wait_of(self, asking: Entry) -> StoredWait:
        return self._attempt.waits[self._attempt.turn_id, f"{CLIENT_WAIT}{asking.seq}"]

    def take_new_tools(self) -> None:
        """Call it once results have come, since other tools may have come with them."""
        self.tools = tools_in_force(self._attempt.lead, self._attempt.waits.values()) or _NONE
        self._misses = 0
        self.check_names(self._own_names)

    def reminders(self) -> list[Entry]:
        """What a request ends with while a call is required. It is not stored."""
        if not self.tools.required:
            return []
        names = " or ".join(schema.name for schema in self.schemas)
        again = " An answer in words alone was refused." if self._misses else ""
        return [Entry("system", f"You must call the tool {names} before you answer.{again}")]

    async def refuses(self, reply: Entry) -> bool:
        """Whether the model must be asked again, as it has answered without a required call. Raises `Refused`."""
        if not self.tools.required:
            return False
        self._attempt.deltas.start_over()
        await self._attempt.ask(Spend(reply.usage or Usage()))
        self._misses += 1
        if self._misses >= REQUIRED_TRIES:
            raise Refused(
                f"The model did not make the required call in {REQUIRED_TRIES} tries. Use another model, "
                "or do not require one."
            )
        return True

    def check_names(self, own_names: Collection[str]) -> None:
        """Raises `Refused` if a sender's tool could pass for one of the agent's."""
        self._own_names = own_names
        for schema in self.schemas:
            if any(schema.name.lower() == name.lower() for name in self._own_names):
                raise Refused(f"The agent has a tool called {schema.name} of its own. Rename the client's.")
