"""What the command line says of a deleted Session's remains."""

import pytest

from jingwei.cli.journals import erase_remains
from jingwei.cli.terminal import Terminal
from jingwei.journal.journal import Journal


async def said(store, capsys, session):
    journal = await Journal.open(store)
    await erase_remains(Terminal(as_json=False, app=None), journal, [session])
    await journal.close()
    return capsys.readouterr().err


async def test_with_temporal_down_the_history_is_said_to_remain(store, capsys, monkeypatch, dead_address):
    monkeypatch.setenv("TEMPORAL_ADDRESS", dead_address)
    assert "Temporal keeps the history" in await said(store, capsys, "gone")


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
async def test_only_postgres_is_said_to_keep_text_in_its_files(store, capsys, monkeypatch, temporal, name):
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal.address)
    notes = await said(store, capsys, name)
    assert ("database's files" in notes, "Temporal" in notes) == (store.startswith("postgres"), False)
