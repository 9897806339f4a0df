"""What the summary tells a user to do next."""

from crawlkit.extend import Output
from crawlkit.outputs.runs import output_states

HINT = "To save every item"


class Sink(Output):
    async def run(self, context):
        async for _ in context.events():
            pass


async def test_the_way_to_every_item_is_still_given_after_a_kill(world, web):
    web.tree(20)
    await world.run(incremental=True)
    added = {"incremental": True, "outputs": [Sink("added")], "download_delay": 1}
    assert await world.run(kill_after=10, **added) is None
    assert "added" in await output_states(world.store)

    resumed = await world.run(**added)
    assert resumed.stats.run == 2
    assert HINT in "\n".join(resumed.summary())
    assert HINT not in "\n".join((await world.run(**added)).summary())
