"""Webhooks in someone else's format."""

import pytest

from gateway.config.settings import load_settings
from gateway.http.mapped_hooks import FROM_OUTSIDE
from gateway.http.templates import Sources, render
from tests.gateway.test_automation import HOOKS, finish, post
from tests.support.process import until, write_config
from tests.support.rig import text_in
from tests.support.served import serve, turn
from tests.support.services.bridge import Bridge


def mapped(*mappings, **more):
    return {"hooks": HOOKS | {"mappings": list(mappings)} | more}


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{payload.a[0].b}} {{ a[0].b }} {{a.0.b}}", "1 1 1"),
        ("{{a}} {{yes}}", '[{"b":1}] true'),
        ("<{{none}}{{gone.x}}{{a[7]}}{{a.__class__}}{{yes.x}}>", "<>"),
        ("{{headers.X-Event}} {{query.q}} {{path}} {{now}}", "push 7 git noon"),
        ("{{trick}}", r"{{headers.x-event}} \1 ${HOME}"),
    ],
)
def test_a_template_is_filled_once(template, text):
    payload = {"a": [{"b": 1}], "yes": True, "none": None, "trick": r"{{headers.x-event}} \1 ${HOME}"}
    assert render(template, Sources(payload, {"x-event": "push"}, {"q": "7"}, "git", "noon")) == text


async def test_the_first_match_takes_the_call_and_its_payload_stays_text(state, http_server):
    bridge = Bridge(http_server, state)
    config = mapped(
        {"match": {"path": "old"}, "transform": {"module": "x.js"}, "messageTemplate": "old"},
        {
            "match": {"source": "rain"},
            "action": "wake",
            "wakeMode": "next-heartbeat",
            "textTemplate": "{{mm}} mm",
        },
        {
            "match": {"path": "/shop/"},
            "messageTemplate": "{{text}}{{headers.authorization}}",
            "channel": "bridge",
            "to": "{{who}}",
        },
    )
    async with serve(state, config | {"channels": bridge.config}) as served, served.connect() as client:
        order = {"text": "/new {{who}}", "who": "ann", "sessionKey": "main"}
        for body, path, token, status in [
            (order, "shop", "wrong", 401),
            (order, "other", None, 404),
            ({"source": "rain"}, "old", None, 500),
            ({"who": "ann"}, "shop", None, 400),
            ({"text": "hi"}, "shop", None, 400),
            (b"{", "shop", None, 400),
        ]:
            assert (await post(served, body, path, token or HOOKS["token"]))[0] == status
        assert (await served.host.sessions()).total == 0
        assert ":cron:" in (await finish(served, await post(served, order, "shop"))).key
        assert await until(lambda: bridge.replies("ann")) == [
            f"re: [Webhook] {FROM_OUTSIDE}\n/new {{{{who}}}}"
        ]
        await post(served, order | {"source": "rain", "mm": 12}, "shop")
        await turn(client, "main", "news?")
    assert "12 mm" in text_in(served.backend.requests[-1])


async def test_each_item_runs_once_in_its_session_however_often_the_call_is_repeated(state):
    mapping = {
        "forEach": "mails",
        "messageTemplate": "{{mails[0].id}} at {{now}}",
        "sessionMode": "persistent",
        "sessionKey": "{{mails[0].box}}",
    }
    mails = [{"id": 1, "box": "hook:a"}, {"id": 2, "box": "hook:b"}]
    answers = []
    for expected_calls in (2, 0):
        async with serve(state, mapped(mapping)) as served:
            assert (await post(served, {"mails": [*mails, {"box": "main"}]}, "mail"))[0] == 400
            assert (await post(served, {"mails": mails * 101}, "mail"))[0] == 413
            empty = await served.http("POST", "/hooks/mail", {}, authorization=f"Bearer {HOOKS['token']}")
            answers.append((await post(served, {"mails": mails}, "mail", idempotency_key="k"))[1])
            keys = [(await served.host.run("main", one).result()).key for one in answers[-1]["runIds"]]
            assert (empty.status, len(served.backend.requests)) == (204, expected_calls)
    assert answers[0] == answers[1] and keys == ["agent:main:hook:a", "agent:main:hook:b"]


def test_a_mistake_in_a_mapping_or_an_alert_is_a_warning(state):
    for config, path in [
        (mapped({"action": "run"}), "hooks.mappings.0.action"),
        (mapped({"agentId": "nobody", "messageTemplate": "x"}), "hooks.mappings.0.agentId"),
        (mapped({"transform": {}}), "hooks.mappings.0.transform"),
        ({"cron": {"failureAlert": {"after": 0}}}, "cron.failureAlert.after"),
        ({"cron": []}, "cron"),
    ]:
        write_config(state, config)
        assert [warning.path for warning in load_settings(state).findings.warnings] == [path]
