"""A spider that was ported from Scrapy is told what to write in place of Scrapy's names."""

from tests.support.site import moved


def test_scrapys_names_and_meta_keys_draw_one_warning_each(project, site):
    site.pages["/"] = moved("/gone")
    methods = f"""
    def __init__(self):
        self.logger.warning("Made")
    def start_requests(self):
        for n in range(2):
            yield Request(f"{site.url}/?{{n}}", meta={{"dont_redirect": True, "depth": 1}})
    def closed(self, reason):
        pass
    """
    project.spider(methods=methods, custom_settings={"RETRY_TIMES": 5})
    said = project.run("--log-file", "log.jsonl", exit=3).stderr
    assert said.count("Write async def on_close") == 1
    assert said.count("RETRY_TIMES: Write retries") == 1
    assert said.count('meta["dont_redirect"]') == 1
    assert "depth" not in said
    assert project.items("log.jsonl")[0]["event"] == "Made"


def test_scrapys_spellings_in_a_callback_say_what_to_write(shop):
    shop.spider(
        """
        if n == 0: self.settings.getint("RETRY_TIMES")
        if n == 1: response.headers.getlist("Link")
        if n == 2: response.request.copy()
        if n == 3: yield Request(response.url, method="POST", body="a=1")
        if n == 4: yield response.follow("/gone", errback=self.lost)
        """,
        methods="def lost(self, failure): return failure.value.response",
    )
    said = shop.project.run(exit=3).stderr
    for words in ("settings.name", "Write get_list", "replace()", "data= or", "error and response"):
        assert words in said
