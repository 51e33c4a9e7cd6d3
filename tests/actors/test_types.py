"""Users' types in tools and in answers: every bound is shown and enforced, or refused at definition."""

import json
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

import annotated_types as at
import msgspec
import pydantic
import pytest
from msgspec import Meta
from openai.types.shared_params import ResponseFormatJSONSchema
from pydantic import BaseModel, Field

from actors import (
    AnthropicBackend,
    Entry,
    ModelError,
    OpenAIBackend,
    Request,
    ToolContext,
    ToolError,
    ToolSchema,
    tool,
)
from actors.model import shapes
from actors.model.shapes import Mismatch, from_json, parse_output, schema_of, to_json
from tests.support.model import event, streamed
from tests.support.process import ROOT


class Line(BaseModel):
    count: int = Field(le=500, description="How many")


class Item(msgspec.Struct):
    count: Annotated[int, Meta(le=500)]


@dataclass
class Box:
    line: Line


@dataclass
class Bag:
    count: Annotated[int, at.Le(500), "How many"]


@dataclass
class Sack:
    count: int = Field(le=500)


class Row(TypedDict):
    count: Annotated[int, Meta(le=500)]


class Tree(BaseModel):
    count: int = Field(le=500)
    children: list["Tree"] = []


def taking(hint, *default, **options):
    async def take(value):
        return value

    take.__annotations__, take.__defaults__ = {"value": hint}, default or None
    return tool(take, **options)


@pytest.mark.parametrize(
    ("rule", "small", "large"),
    [
        (True, True, True),
        (lambda amount: amount > 100, False, True),
        (lambda who, note: who == "ctx" and note == "none", True, True),
        (lambda arguments: arguments == {"amount": 500, "note": "none"}, False, True),
    ],
)
async def test_an_approval_rule_gets_converted_arguments_and_never_bad_ones(rule, small, large):
    @tool(needs_approval=rule)
    def refund(amount: Annotated[int, Field(le=500)], who: ToolContext, note: str = "none") -> int:
        return amount

    assert [await refund.needs_approval({"amount": n}, "ctx") for n in (5, "500")] == [small, large]
    for bad in ({"amount": 501}, {}, {"amount": 5, "more": 1}):
        with pytest.raises(ToolError):
            await refund.needs_approval(bad, "ctx")
    assert refund(5, None) == 5


async def test_an_approval_rule_may_be_async_and_take_a_context_that_its_tool_does_not():
    async def rule(value, ctx: ToolContext):
        return value > ctx

    asks = taking(int, needs_approval=rule).needs_approval
    assert (await asks({"value": 2}, 1), await asks({"value": 2}, 3)) == (True, False)


@pytest.mark.parametrize("rule", [lambda value, typo: 1, lambda *value: 1, lambda **all: 1, "yes", None])
def test_an_approval_rule_that_cannot_be_called_is_refused_at_definition(rule):
    with pytest.raises(ValueError, match="needs_approval"):
        taking(int, needs_approval=rule)


async def test_nan_does_not_slip_past_an_approval_rule():
    with pytest.raises(ToolError, match="NaN"):
        await taking(float, needs_approval=lambda value: value > 100).needs_approval({"value": "nan"}, None)


def bare(n):
    return n


def counted(n):
    return {"count": n}


BOUNDED = [
    (Annotated[int, Field(le=500)], bare),
    (Annotated[int | None, Field(le=500)], bare),
    (Annotated[int, at.Interval(ge=0, le=500)], bare),
    (Annotated[int, Meta(le=500)], bare),
    (Annotated[int | None, at.Le(500)], bare),
    (pydantic.conint(le=500), bare),
    (list[Annotated[int, Field(le=500)]], lambda n: [n]),
    (tuple[Item, Annotated[int | None, at.Le(500)]], lambda n: [counted(1), n]),
    (list[Line] | None, lambda n: [counted(n)]),
    (dict[str, Item], lambda n: {"a": counted(n)}),
    (Box, lambda n: {"line": counted(n)}),
    (Tree, lambda n: {"count": 1, "children": [counted(n)]}),
    *((kind, counted) for kind in (Line, Item, Bag, Sack, Row)),
]


@pytest.mark.parametrize(("hint", "make"), BOUNDED)
async def test_a_bound_is_in_a_tools_schema_and_is_enforced(hint, make):
    made = taking(hint)
    assert '"maximum": 500' in json.dumps(made.schema.parameters)
    assert await made.run({"value": make(500)}, None) == from_json(make(500), hint)
    with pytest.raises(ToolError, match=r"500.*\$\.value"):
        await made.run({"value": make(501)}, None)


@pytest.mark.parametrize(("hint", "make"), BOUNDED)
def test_an_answer_is_held_to_its_bounds_by_the_schema_alone(hint, make):
    schema = schema_of(hint)
    shapes._types_of.clear()
    assert "$ref" not in schema
    assert parse_output(json.dumps(make(500)), schema) == json.dumps(make(500))
    with pytest.raises(Mismatch, match="501"):
        parse_output(json.dumps(make(501)), schema)


async def test_parameters_may_use_different_libraries_and_any_name():
    other = msgspec.defstruct("Line", [("text", str)])

    @tool
    async def order(
        schema: Line,
        other: other,
        bag: Bag,
        note: Annotated[str, "Why"] = "",
        _most: int = Field(3, le=500, description="At most"),
        tags: Annotated[list[str], Field(default_factory=list)] = ...,
        day: Annotated[date, pydantic.Strict(), "When"] = date(2020, 1, 1),
    ):
        return schema.count, other.text, _most, day

    parameters = order.schema.parameters
    described = {name: rule.get("description") for name, rule in parameters["properties"].items()}
    assert (described["note"], described["_most"], described["day"]) == ("Why", "At most", "When")
    assert parameters["required"] == ["schema", "other", "bag"]
    assert json.dumps(parameters).count("How many") == 2
    good = {"schema": counted(1), "other": {"text": "a"}, "bag": counted(1), "day": "2021-02-03"}
    assert await order.run(good, None) == (1, "a", 3, date(2021, 2, 3))
    for bad in ({"_most": 501}, {"schema": {"count": 1, "text": "a"}}):
        with pytest.raises(ToolError):
            await order.run(good | bad, None)


@pytest.mark.parametrize("note", ["Why", Field(description="Why"), Meta(description="Why")])
@pytest.mark.parametrize("kind", [Item, Line, Literal["a"], int | None, Any])
def test_a_description_in_any_form_goes_with_a_type_of_either_library(kind, note):
    assert taking(Annotated[kind, note]).schema.parameters["properties"]["value"]["description"] == "Why"


def test_a_plain_tools_schema_is_as_it_was_released():
    assert taking(Annotated[int, object()], 3).schema.parameters == {
        "type": "object",
        "properties": {"value": {"type": "integer", "default": 3}},
        "required": [],
    }


@pytest.mark.parametrize(
    "hint",
    [
        Annotated[int, Meta(ge=0), Field(le=500)],
        msgspec.defstruct("S", [("n", Annotated[int, Field(le=5)])]),
        msgspec.defstruct("S", [("n", Annotated[int, at.Le(5)])]),
        msgspec.defstruct("S", [("line", Line)]),
        pydantic.create_model("M", n=(Annotated[int, Meta(le=5)], ...)),
        Annotated[int, Field(max_length=3)],
        Annotated[date, at.Timezone(None)],
        Annotated[Item, Field(default=None)],
        Annotated[int, range(5)],
        Annotated[int, {"le": 5}],
        list[Annotated[int, lambda n: n < 5]],
        Path,
    ],
)
def test_a_constraint_that_would_be_dropped_is_refused_at_definition(hint):
    with pytest.raises(ValueError, match=r"parameter.* of the tool take"):
        taking(hint)
    with pytest.raises(ValueError, match="cannot be checked"):
        schema_of(hint)


def test_pydantic_and_jsonschema_are_not_imported_for_tools_that_do_without():
    program = """
import sys, typing, annotated_types, actors
@actors.tool
def f(n: typing.Annotated[int, annotated_types.Le(5)]): ...
assert f.schema.parameters["properties"]["n"]["maximum"] == 5
assert "jsonschema" not in sys.modules
actors.model.shapes.schema_of(list[int])
assert "pydantic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


def test_a_model_is_stored_and_read_back_despite_aliases_and_strictness():
    class Receipt(BaseModel, strict=True):
        paid_on: date = Field(alias="paidOn")

    value = {1: [Receipt(paidOn=date(2020, 1, 2))]}
    assert to_json(value) == {"1": [{"paid_on": "2020-01-02"}]}
    assert from_json(to_json(value), dict[int, list[Receipt]]) == value


def test_what_json_cannot_hold_is_refused_or_mended_for_a_model_to_read():
    loop = []
    loop.append(loop)
    number = pydantic.create_model("M", x=(float, ...))
    deep = json.loads("[" * 200 + "]" * 200)
    for bad in (
        float("inf"),
        number(x=float("nan")),
        "\ud800",
        {"\ud800": 1},
        deep,
        loop,
        object(),
        10**5000,
    ):
        with pytest.raises(Mismatch):
            to_json([bad])
    assert to_json([float("nan"), "\ud800", Path("a")], lenient=True) == [None, "\ufffd", "a"]


@pytest.mark.parametrize("text", ['```json\n{"count": 1}\n```', ' ```\n{"count": 1}```\n', '{"count": 1}\n'])
def test_an_answer_may_stand_in_a_code_fence(text):
    assert parse_output(text, schema_of(Item)) == '{"count": 1}'


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("", int),
        ("Sure: 1", int),
        ("1.0", int),
        ("NaN", float),
        ("1e999", float),
        ('"\\ud800"', str),
        ('"\ud800"', str),
        ('"tomorrow"', date),
        pytest.param("[" * 100_000, Any, id="deep"),
    ],
)
def test_an_answer_that_could_not_be_converted_is_a_mismatch_without_the_type(text, kind):
    schema = schema_of(kind)
    shapes._types_of.clear()
    with pytest.raises(Mismatch):
        parse_output(text, schema)


def test_cents_are_a_multiple_of_a_cent():
    assert parse_output("19.99", schema_of(Annotated[float, Field(multiple_of=0.01)]))


def test_a_types_own_validators_run_while_it_is_remembered():
    class Even(BaseModel):
        n: Annotated[int, at.Predicate(lambda n: n % 2 == 0)]

    schema = json.loads(json.dumps(schema_of(Even), sort_keys=True))
    with pytest.raises(Mismatch, match=r"\$\.n"):
        parse_output('{"n": 1}', schema)
    for n in range(shapes.SCHEMAS_KEPT):
        schema_of(Literal[n])
    assert parse_output('{"n": 1}', schema)


def test_a_remote_reference_is_never_fetched(model):
    model.pages["/v1/schema"] = {"type": "integer"}
    with pytest.raises(Mismatch, match="outside"):
        parse_output("1", {"$ref": f"{model.url}/schema"})


class Deaf:
    def __getattr__(self, name):
        return lambda *_: None


async def ask(backend, *kinds, tools=()):
    try:
        for kind in kinds:
            await backend.complete(Request("", [Entry("user", "hi")], tools, output=schema_of(kind)), Deaf())
    finally:
        await backend.aclose()


CLOSED_ITEM = {
    "type": "object",
    "title": "Item",
    "properties": {"count": {"type": "integer"}},
    "required": ["count"],
    "additionalProperties": False,
}
CLAUDE_SAYS = [event({"type": "message_start", "message": {}}), event({"type": "message_stop"})]
BAD_REQUEST = (400, {}, {"error": {"message": "Extra inputs are not permitted"}})


async def test_openai_gets_a_response_format_that_is_strict_where_the_schema_allows(model):
    await ask(OpenAIBackend("m", base_url=model.url), Item, Tree, list[Item])
    strict, loose, none = (body.get("response_format") for body in model.requests)
    assert strict["json_schema"] == {"name": "answer", "schema": CLOSED_ITEM, "strict": True}
    assert loose["json_schema"] == {"name": "answer", "schema": schema_of(Tree), "strict": False}
    assert pydantic.TypeAdapter(ResponseFormatJSONSchema).validate_python(strict) == strict and none is None


async def test_a_server_that_imitates_openai_gets_no_response_format_beside_tools(model):
    await ask(OpenAIBackend("m", base_url=model.url), Item, tools=(ToolSchema("f", "", {}),))
    assert "response_format" not in model.requests[0]


async def test_anthropic_gets_a_format_beside_its_effort_unless_the_schema_is_open(model):
    model.steps = [CLAUDE_SAYS]
    backend = AnthropicBackend("m", base_url=model.url, params={"output_config": {"effort": "low"}})
    await ask(backend, Item, dict[str, int])
    assert [body["output_config"] for body in model.requests] == [
        {"effort": "low", "format": {"type": "json_schema", "schema": CLOSED_ITEM}},
        {"effort": "low"},
    ]


@pytest.mark.parametrize(
    ("backend", "parameter", "good"),
    [(OpenAIBackend, "response_format", streamed("1")), (AnthropicBackend, "output_config", CLAUDE_SAYS)],
)
async def test_a_refused_format_is_given_up_for_that_schema_and_fails_no_call(
    model, backend, parameter, good
):
    model.steps = [BAD_REQUEST, good]
    await ask(backend("m", base_url=model.url), Item, Item, Line)
    assert [parameter in body for body in model.requests] == [True, False, False, True]
    model.steps = [BAD_REQUEST]
    with pytest.raises(ModelError):
        await ask(backend("m", base_url=model.url), Item)
    assert len(model.requests) == 6
