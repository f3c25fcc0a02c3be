import pytest

from jingwei import Agent, Refused
from jingwei.testing import local


async def named(client, **filters):
    return [session.session_id for session in await client.sessions(**filters)]


async def test_sessions_are_found_by_all_of_the_labels_given(office):
    await office.run("clerk", "Hello", session="a", labels={"tenant": "acme", "user": "7"})
    await office.run("clerk", "do pay", session="b", labels={"tenant": "acme", "user": "8"})
    await office.run("auditor", "do pay", session="c", labels={"tenant": "acme-2", "user": "7"})
    await office.run("clerk", "Hello", session="d")

    assert await named(office) == ["d", "c", "b", "a"]
    assert await named(office, labels={"tenant": "acme"}) == ["b", "a"]
    assert await named(office, labels={"user": "7"}) == ["c", "a"]
    assert await named(office, labels={"tenant": "acme", "user": "7"}) == ["a"]
    assert await named(office, labels={"tenant": "acme"}, waiting=True) == ["b"]
    assert await named(office, labels={"user": "7"}, agent="auditor") == ["c"]
    assert await named(office, labels={"user": "acme"}) == []
    assert (await office.session("a")).labels == {"tenant": "acme", "user": "7"}


async def test_a_label_is_matched_as_the_text_that_it_is(office):
    awkward = [
        {"租户": "精卫科技"},
        {"t": "%"},
        {"t": "o'neil ? \\ \""},
        {"a=b": "c"},
        {"a": "b=c"},
        {"t": "_"},
    ]
    for number, labels in enumerate(awkward):
        await office.run("clerk", "do pay", session=f"会话 {number}", labels=labels)

    for number, labels in enumerate(awkward):
        assert await named(office, labels=labels) == [f"会话 {number}"]
        assert [item.labels async for item in office.inbox(labels=labels)] == [labels]
        ((name, value),) = labels.items()
        (row,) = await office.usage(by=f"label:{name}", labels=labels)
        assert (row.group, row.usage.steps) == ({f"label:{name}": value}, 1)


async def test_a_session_cannot_be_taken_over_under_other_labels(office):
    await office.run("clerk", "Hello", session="s", labels={"tenant": "acme", "user": "7"})
    await office.run("clerk", "Hello", session="s")
    await office.run("clerk", "do ask", session="s", labels={"tenant": "acme"})

    for if_waiting in ("raise", "reply", "abandon"):
        with pytest.raises(Refused) as refusal:
            await office.run("clerk", "Mine", session="s", labels={"tenant": "other"}, if_waiting=if_waiting)
        assert refusal.value.reason == "labels"
    session = await office.session("s")
    assert (session.status, session.labels) == ("waiting", {"tenant": "acme", "user": "7"})


async def test_a_repeated_request_may_spell_its_labels_in_another_order(office):
    first = await office.run("clerk", "Hello", request_id="r", labels={"tenant": "acme", "user": "7"})
    again = await office.run("clerk", "Hello", request_id="r", labels={"user": "7", "tenant": "acme"})
    assert again == first


async def test_bad_labels_are_refused_before_anything_is_stored_or_shown(script):
    bad = ["acme", ["acme"], {"t": 7}, {"t": None}, {"t": ""}, {"": "a"}, {"t": "a\0"}, {"t": "a\nb"}]
    bad += [{"t": "\ud800"}, {"t": "长" * 86}, {str(number): "a" for number in range(17)}]
    async with local(Agent("clerk", model=script("Done.").model())) as client:
        for labels in bad:
            for attempt in (
                client.run("clerk", "Hello", labels=labels),
                client.sessions(labels=labels),
                client.usage(labels=labels),
                anext(client.inbox(labels=labels)),
                anext(client.audit(labels=labels)),
            ):
                with pytest.raises(Refused, match="label"):
                    await attempt
        assert await client.sessions() == []
