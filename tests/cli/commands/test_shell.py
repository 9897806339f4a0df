from tests.support.site import Answer, html, moved

TITLE = 'response.status, response.css("h1::text").get()\n'


def test_piped_input_sees_error_pages_redirects_and_cookies(project, site):
    site.pages["/"] = moved("/down", headers={"Set-Cookie": "id=1"})
    site.pages["/down"] = Answer("<h1>Sorry</h1>", status=503)
    site.pages["/next"] = html("Next")
    script = f"{TITLE}for link in ['next']:\n    fetch(link)\n{TITLE}"
    done = project.crawlkit("shell", site.url, input=script)
    assert done.stdout == "(503, 'Sorry')\n(200, 'Next')\n"
    assert [visit.path for visit in site.log] == ["/robots.txt", "/", "/down", "/next"]
    assert site.log[-1].headers["cookie"] == "id=1"
    assert not list(project.path.iterdir())


def test_an_error_in_piped_input_stops_it(project, site):
    done = project.crawlkit("shell", site.url, input="print(1)\n1 / 0\nprint(2)", exit=1)
    assert done.stdout == "1\n"
    assert "line 2" in done.stderr
    assert "crawlkit" not in done.stderr


def test_a_page_that_cannot_be_had_gets_a_plain_message(project, site):
    site.pages["/robots.txt"] = Answer("User-agent: *\nDisallow: /")
    done = project.crawlkit("shell", site.url, input="", exit=1)
    assert "robots_txt_obey" in done.stderr
    assert "Traceback" not in done.stderr
    done = project.crawlkit("shell", site.url, "-s", "robots_txt_obey=no", input="response.status")
    assert done.stdout == "404\n"


def test_a_spider_lends_its_settings_and_login_but_writes_nothing(project, site):
    site.pages["/login"] = html("in", headers={"Set-Cookie": "id=1"})
    login = f"async def on_start(self, resuming):\n    await self.fetch('{site.url}/login')"
    project.spider(methods=login, user_agent="mine", outputs=["items.jsonl"])
    project.crawlkit("shell", "spider.py", "-s", "timeout=30", site.url, input="")
    assert (site.log[-1].headers["user-agent"], site.log[-1].headers["cookie"]) == ("mine", "id=1")
    assert [path.name for path in project.path.iterdir()] == ["spider.py"]


def test_a_stored_page_needs_no_network(project, site):
    site.pages["/"] = moved("/page")
    site.pages["/page"] = Answer("<h1>中文</h1>".encode("gbk"))
    project.spider(site.url, encoding="gbk")
    project.run()
    site.log.clear()
    for words in (["--stored", site.url], ["--job", ".crawlkit/demo", f"{site.url}/page"]):
        assert project.crawlkit("shell", *words, input=TITLE).stdout == "(200, '中文')\n"
    done = project.crawlkit("shell", "--stored", f"{site.url}/other", input="", exit=1)
    assert "no stored copy" in done.stderr
    assert site.log == []
