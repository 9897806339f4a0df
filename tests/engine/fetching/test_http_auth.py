import httpx

from crawlkit import Request
from tests.support.simulation import A, Titles
from tests.support.site import html


async def test_http_auth_may_change_the_path_and_keeps_a_requests_own_host(world, web):
    class SigningFlow(httpx.Auth):
        def auth_flow(self, request):
            request.url = request.url.copy_with(path="/signed" + request.url.path)
            yield request

    class WithHost(Titles):
        async def start_requests(self):
            yield Request(f"{A}/0", headers={"Host": "inner.test"})

    web.pages[f"{A}/signed/0"] = html("in")
    await world.run(WithHost, http_auth=SigningFlow())
    assert world.titles() == ["in"] and web.visits[-1].headers["host"] == "inner.test"
