"""A kill at any step of a sweep."""

import itertools

import pytest

from actors import StoreView
from actors.store.archives import zstd
from tests.support.process import run_module
from tests.support.stores import fill, row


@pytest.mark.long
def test_every_session_is_whole_or_gone_with_its_archive_file(tmp_path):
    rows = [row(f"cron:{number}", now=1000) for number in range(3)]
    for fatal_step in itertools.count():
        state = tmp_path / str(fatal_step)
        fill(state, rows, lambda one: ["entry"] * 300)
        survived = run_module("tests.crash.dying_sweep", state, fatal_step) == 0
        view = StoreView(state, "main")
        for one in rows:
            files = list(state.glob(f"agents/main/sessions/{one.session_id.replace(':', '_')}.*.zst"))
            assert all(zstd.decompress(path.read_bytes()).count(b"\n") == 301 for path in files)
            assert len(list(view.entries(one.session_id, 1, 300))) == 300 if view.row(one.key) else files
        if survived:
            break
    assert fatal_step > 15 and not any(view.row(one.key) for one in rows)
