import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(("page", "tests"), [("plugins.md", 1), ("testing.md", 2)])
def test_the_pages_own_tests_pass(project, page, tests):
    for name, code in re.findall(
        r"```python\n# (\w+\.py)\n(.*?)```", (DOCS / page).read_text(), re.S
    ):
        project.write(name, code)
    assert f"{tests} passed" in project.python("-m", "pytest", "-q").stdout


def test_the_worked_example_posts_from_the_command_line(project, site):
    code = re.search(r"# notify\.py\n(.*?)```", (DOCS / "plugins.md").read_text(), re.S)[1]
    project.write("notify.py", code.replace("https://hooks.example/products", site.url + "/0"))
    site.grow(1)
    methods = "async def parse(self, response):\n    yield {'price': 3}"
    project.spider(site.url + "/0", methods=methods)
    assert "Notify has sent 1 products." in project.run("--plugin", "notify:Notify").stderr
    assert site.visits[-1].body == b'[{"price":3}]'
