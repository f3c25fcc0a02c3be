"""The manual's own Schedule, sped up, on a real Temporal."""

import re
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
from temporalio.client import ScheduleIntervalSpec, SchedulePolicy, ScheduleSpec

from jingwei.testing import call
from tests.promises.waiting import until

PAGE = Path(__file__).parents[1] / "docs/recipes/unattended.md"


@pytest.mark.slow
async def test_an_unanswered_approval_skips_later_runs_only_without_the_recipes_policy(client, serve, script):
    recipe = {"__name__": "recipe"}
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[1], recipe)
    model = script(lambda sent: "Done." if sent["messages"][-1]["role"] == "tool" else delete)
    delete = call("delete_old_snapshots", days=30)
    await serve(replace(recipe["janitor"], model=model.model()))

    nightly, temporal = recipe["nightly"], client.transport.temporal
    nightly.spec = ScheduleSpec(intervals=[ScheduleIntervalSpec(every=timedelta(seconds=1))])
    with_recipe = await temporal.create_schedule("with-recipe", nightly)
    nightly.policy, nightly.action.id = SchedulePolicy(), "default"
    without = await temporal.create_schedule("without", nightly)

    async def waiting(schedule):
        items = client.inbox(labels={"job": "nightly"})
        return [item async for item in items if item.session_id.startswith(schedule)]

    async def has_run_on():
        skipped = (await without.describe()).info.num_actions_skipped_overlap
        return len(await waiting("nightly")) >= 3 and skipped >= 2 and await waiting("default")

    try:
        assert len(await until(has_run_on)) == 1
    finally:
        await with_recipe.delete()
        await without.delete()
    first, second, *_ = await waiting("nightly")
    assert (await client.approve(second)).text == "Done."
    assert (await waiting("nightly"))[0] == first and first.expires_at
