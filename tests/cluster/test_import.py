"""An import into a node that has joined."""

from click.testing import CliRunner

from actors import StoreView
from gateway.cli import main
from gateway.cluster.joining import bring_in
from gateway.config.settings import load_settings
from tests.support.openclaw import said, write_legacy


def test_an_import_that_would_keep_the_node_from_starting_is_refused_with_a_cure(database, state, tmp_path):
    def run(*words):
        return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)

    write_legacy(source := tmp_path / ".openclaw", [("agent:main:main", {}, [said("user", "hi")])])
    assert run("import", source).exit_code == 0
    bring_in(database, load_settings(state))
    refused = run("import", source)
    assert refused.exit_code == 1 and f"cluster export main {state} --remove" in refused.output
    assert not StoreView.agents_in(state)

    assert run("cluster", "export", "main", state, "--remove").exit_code == 0
    assert run("import", source).exit_code == 0
    bring_in(database, load_settings(state))
