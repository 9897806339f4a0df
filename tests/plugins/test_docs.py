import re

import pytest

from tests.support.manual import examples, text_of
from tests.support.servers import require
from tests.support.site import Answer


@pytest.mark.parametrize(("page", "tests"), [("plugins.md", 1), ("testing.md", 2)])
def test_the_pages_own_tests_pass(project, page, tests):
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", text_of(page), re.S):
        project.write(name, code)
    assert f"{tests} passed" in project.python("-m", "pytest", "-q").stdout


def test_the_worked_example_posts_from_the_command_line(project, site):
    code = re.search(r"# notify\.py\n(.*?)```", text_of("plugins.md"), re.S)[1]
    project.write("notify.py", code.replace("https://hooks.example/products", site.url + "/0"))
    site.grow(1)
    methods = "async def parse(self, response):\n    yield {'price': 3}"
    project.spider(site.url + "/0", methods=methods)
    assert "Notify has sent 1 products." in project.run("--plugin", "notify:Notify").stderr
    assert site.visits[-1].body == b'[{"price":3}]'


def test_the_browser_example_clicks_and_waits(project, site):
    require("chromium", "apt-get install chromium")
    click = "document.body.insertAdjacentHTML('beforeend', '<p class=review>Good')"
    site.pages = {
        "/": Answer('<p class="product"><a href="/tea">Tea</a>'),
        "/tea": Answer(f'<button onclick="{click}">Reviews</button>'),
    }
    code = examples("browser.md")[0].replace("https://shop.example", site.url)
    project.write("spider.py", code.replace("BrowserSession(", "BrowserSession(sandbox=False, "))
    project.run()
    assert project.items() == [{"url": site.url + "/tea", "reviews": ["Good"]}]


def test_the_impersonating_example_passes_for_chrome(project, site):
    site.grow(1)
    imports, method = examples("browser.md")[2].split("\n\n\n")
    parse = "async def parse(self, response):\n    yield {}"
    project.spider(site.url + "/0", methods=method + parse, preamble=imports)
    project.run()
    assert "Chrome/" in site.visits[-1].headers["user-agent"]


def test_the_files_example_saves_a_report(project, site):
    site.pages = {
        "/reports": Answer('<div class="report"><h2>Budget</h2><a href="budget.pdf"></a></div>'),
        "/budget.pdf": Answer(b"%PDF-1.7", headers={"Content-Type": "application/pdf"}),
    }
    project.write("spider.py", examples("files.md")[0].replace("https://city.example", site.url))
    project.run()
    [item] = project.items()
    assert (project.path / "downloads" / item["files"][0]["path"]).read_bytes() == b"%PDF-1.7"


def test_the_example_output_is_found_by_its_entry_point(project, site):
    site.grow(1)
    project.write("my_package.py", examples("outputs.md")[0])
    project.write("my_package-1.dist-info/METADATA", "Name: my_package\nVersion: 1\n")
    points = "[crawlkit.outputs]\n.urls = my_package:UrlList\n"
    project.write("my_package-1.dist-info/entry_points.txt", points)
    methods = "async def parse(self, response):\n    yield {'url': response.url}"
    project.spider(site.url + "/0", methods=methods)
    project.run("-o", "pages.urls")
    assert (project.path / "pages.urls").read_text() == site.url + "/0\n"
