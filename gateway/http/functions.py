"""A request's `tools` and `tool_choice`. Chat completions nest a function's fields, and the Responses API does not."""

from typing import Annotated, Any, Literal

import msgspec

import actors
from gateway.http.requests import HttpRefusal

Name = Annotated[str, msgspec.Meta(max_length=256)]


class _Function(msgspec.Struct):
    name: Name = ""
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class Declared(_Function):
    type: Name = "function"
    function: _Function | None = None

    @property
    def fields(self) -> _Function:
        if self.type != "function":
            raise HttpRefusal(400, f"A tool of the type `{self.type}` is not supported. Give only functions.")
        return self.function or self


Tools = Annotated[list[Declared], msgspec.Meta(max_length=1000)]


class _Allowed(msgspec.Struct):
    mode: Literal["auto", "required"] = "auto"
    tools: Tools = []


class _Choice(Declared):
    mode: Literal["auto", "required"] = "auto"
    tools: Tools = []
    allowed_tools: _Allowed | None = None


Choice = Literal["auto", "none", "required"] | _Choice


def client_tools(declared: Tools | None, choice: Choice | None, parallel: bool | None) -> actors.ClientTools:
    functions = [one.fields for one in declared or ()]
    required, names = choice == "required", None
    if choice == "none":
        names = set[str]()
    elif isinstance(choice, _Choice) and choice.type == "allowed_tools":
        allowed = choice.allowed_tools or choice
        required, names = allowed.mode == "required", {one.fields.name for one in allowed.tools}
    elif isinstance(choice, _Choice):
        required, names = True, {choice.fields.name}
    if names and not names <= {one.name for one in functions}:
        raise HttpRefusal(400, "`tool_choice` names a function that is not in `tools`. Add it there.")
    schemas = tuple(
        actors.ToolSchema(
            one.name, one.description or "", one.parameters or {"type": "object", "properties": {}}
        )
        for one in functions
        if names is None or one.name in names
    )
    return actors.ClientTools(schemas, required, parallel is not False)


def choice_as_json(choice: Choice | None) -> object:
    """In the shape of the Responses API, which repeats it in each response."""
    if not isinstance(choice, _Choice):
        return choice or "auto"
    if choice.type != "allowed_tools":
        return {"type": "function", "name": choice.fields.name}
    allowed = choice.allowed_tools or choice
    names = [{"type": "function", "name": one.fields.name} for one in allowed.tools]
    return {"type": "allowed_tools", "mode": allowed.mode, "tools": names}
