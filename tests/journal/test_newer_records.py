"""During a rolling upgrade, a worker reads records that newer code wrote."""

import json

from jingwei.testing import call


async def test_a_task_goes_on_past_fields_that_this_code_does_not_know(rig):
    await rig.serve(call("pay", n=1), call("refund", n=2), "Done")
    waiting = await rig.run()
    for seq, stored in rig.sql("SELECT seq, body FROM jingwei_records"):
        body = {
            name: value | {"newer": 1} if name in ("report", "said", "exchange", "outcome") else value
            for name, value in json.loads(stored).items()
        }
        rig.sql(
            "UPDATE jingwei_records SET body = ? WHERE seq = ?", json.dumps(body | {"newer": 1}).encode(), seq
        )
    await rig.deploy()
    turn = await rig.client.approve(waiting)
    assert (turn.text, rig.ran, rig.prompt().count("pay 1")) == ("Done", ["pay", "refund"], 1)
