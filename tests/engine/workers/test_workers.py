"""Callbacks in worker processes."""

import pytest

from tests.support.site import html, status


@pytest.mark.parametrize("event_loop", ["trio", "asyncio"])
def test_a_worker_has_all_that_a_callback_has_in_the_main_process(shop, site, event_loop):
    site.pages["/extra"], site.pages["/refused"] = html("extra"), status(500)
    shop.spider(
        """
        assert os.getpid() != self.pid and not await self.seen(response.url)
        assert self.too_old("2001-01-01")
        extra = await self.fetch(response.urljoin("/extra"))
        item["extra"] = self.shout(extra.css("h1::text").get())
        try:
            await self.fetch(response.urljoin("/refused"))
        except FetchError as error:
            item["status"] = error.status
        self.logger.warning("parsed", number=n, token="s3cret")
        if n == 5:
            {}["price"]
        """,
        methods="""
        async def on_start(self, resuming):
            self.pid, self.shout, self.count = os.getpid(), lambda text: text.upper(), 0
            print("started")
        async def on_scraped_item(self, item):
            self.count += 1
            return item
        async def on_error(self, request, error):
            print(repr(error))
        async def on_close(self):
            print(self.count)
        """,
        callback_workers=2,
        event_loop=event_loop,
        incremental=True,
        max_age="7d",
        retries=0,
    )
    done = shop.project.crawlkit("run", "spider.py", "-o", "items.jsonl", exit=3)
    assert done.stdout.split() == ["started", "KeyError('price')", "5"]
    assert {(item["extra"], item["status"]) for item in shop.project.items()} == {("EXTRA", 500)}
    assert "parsed  number=4  token=***" in done.stderr
    assert '{}["price"]' in shop.failures()[0]["traceback"]


def test_workers_see_what_each_login_sets(shop, site):
    def expire_the_first_login(visit):
        is_late = visit.path in ("/3", "/4", "/5")
        return status(401) if is_late and visit.headers.get("x-login") == "1" else None

    site.intercept = expire_the_first_login
    shop.spider(
        "item['login'] = self.login",
        methods="""
        login = 0
        async def authenticate(self):
            self.login += 1
            self.headers = {"X-Login": str(self.login)}
        """,
        callback_workers=2,
        concurrent_requests=1,
    )
    shop.project.run()
    assert [item["login"] for item in shop.project.items()] == [1, 1, 1, 2, 2, 2]


def test_errbacks_and_replay_use_the_workers_too(shop, site):
    del site.pages["/5"]
    shop.spider(
        "assert os.getpid() != self.pid",
        methods="""
        pid = os.getpid()
        def start_requests(self):
            yield Request(self.start_urls[0], errback=self.lost, callback=self.listing)
        def listing(self, response):
            return response.follow_all(css="a", callback=self.product, errback=self.lost)
        def lost(self, failure):
            assert os.getpid() != self.pid
            return {"title": failure.response.status}
        """,
        callback_workers=2,
    )
    shop.project.run()
    assert shop.numbers() == [0, 1, 2, 3, 4, 404]
    shop.project.crawlkit("replay", "spider.py", "-o", "replayed.jsonl")
    assert shop.project.titles("replayed.jsonl") == shop.project.titles()


def test_the_summary_suggests_workers_only_for_busy_callbacks(shop):
    # It blocks for five times as long as all else has taken, however slow the machine.
    busy = """
        time.sleep(0.3 + 5 * (time.monotonic() - self.last_ended))
        self.last_ended = time.monotonic()
    """
    four_cores = """
        async def on_start(self, resuming):
            from crawlkit.engine.user_code import advice
            advice.usable_cores, self.last_ended = lambda: 4, time.monotonic()
    """
    shop.spider(busy, methods=four_cores)
    assert "callback_workers" in shop.project.run().stderr
    shop.spider("await trio.sleep(n * 0.4)", methods=four_cores)
    assert "callback_workers" not in shop.project.run().stderr


def test_using_the_parents_connection_says_what_to_do(shop, site):
    on_start = f"""
        async def on_start(self, resuming):
            import socket
            self.connection = socket.create_connection(("127.0.0.1", {site.port}))
    """
    shop.spider("self.connection.send(b'x')", methods=on_start, callback_workers=2)
    assert "a connection that on_start opened" in shop.project.run(exit=3).stderr


def test_a_worker_gets_the_response_as_the_plugins_left_it(shop):
    plugins = """
        class Marking(Plugin):
            async def on_response(self, response):
                response.heading = response.css("h1::text").get()
                response.meta["seen_by"] = "marking"
                return response
        class Replacing(Plugin):
            async def on_response(self, response):
                return response.replace(status=201) if response.url.endswith("/0") else response
        plugins = [Marking(), Replacing()]
    """
    check = """
        assert response.meta["seen_by"] == "marking" and response.request.callback == self.product
        assert response.heading == str(n) if n else response.status == 201
    """
    shop.spider(check, methods=plugins, callback_workers=2)
    shop.project.run()
    assert shop.numbers() == list(range(6))


def test_what_callbacks_write_to_the_spiders_file_is_written_once(shop):
    hooks = """
        async def on_start(self, resuming):
            self.file = open("numbers.txt", "w")
            print("header", file=self.file)
        async def on_close(self):
            self.file.close()
    """
    shop.spider("print(n, file=self.file)", methods=hooks, callback_workers=2)
    shop.project.run()
    header, *lines = (shop.project.path / "numbers.txt").read_text().split()
    assert (header, sorted(lines)) == ("header", list("012345"))


def test_a_fork_that_raises_pauses_the_crawl_with_its_cause(shop):
    hook = """
        async def on_start(self, resuming):
            def refuse(): raise RuntimeError("no forks here")
            os.fork = refuse
    """
    shop.spider(methods=hook, callback_workers=2)
    printed = shop.project.run(exit=1).stderr
    assert "Cannot start a callback worker (RuntimeError: no forks here)" in printed
    assert not list(shop.project.path.glob(".crawlkit/*/activity-*"))


def test_pythons_warning_of_a_fork_is_no_error(shop):
    hook = """
        async def on_start(self, resuming):
            import warnings
            def fork_as_python_3_15_does(fork=os.fork):
                if pid := fork():
                    warnings.warn("This process is multi-threaded", DeprecationWarning)
                return pid
            warnings.simplefilter("error", DeprecationWarning)
            os.fork = fork_as_python_3_15_does
    """
    shop.spider(methods=hook, callback_workers=2)
    shop.project.run()
    assert shop.numbers() == list(range(6))


def test_a_worker_does_not_count_the_wait_for_a_host(shop, site):
    answers = iter([status(503), html("back")])
    site.intercept = lambda visit: next(answers) if visit.path == "/busy" else None
    shop.spider(
        "if n == 3: await self.fetch(response.urljoin('/busy'))",
        callback_workers=2,
        callback_timeout=5,
        retry_delay=13,  # Past the time at which a parent would kill a worker that is stuck.
    )
    shop.project.run()
    assert shop.numbers() == list(range(6))
