"""A job in Redis is found by its spider's name, which a copy of the spider has too."""

from tests.support.site import html


def test_a_copy_is_refused_but_another_checkout_is_not(project, site, other_site, redis):
    site.pages["/"] = other_site.pages["/"] = html("home")
    project.spider(site.url)
    project.run("--job", redis.url)
    source = (project.path / "spider.py").read_text()

    def run(name, text, **options):
        (project.path / name).parent.mkdir(exist_ok=True)
        (project.path / name).write_text(text)
        return project.crawlkit("run", name, "--job", redis.url, "--fresh", **options)

    for name in ("copy.py", "other/spider.py"):
        refusal = run(name, source.replace(site.url, other_site.url), exit=1)
        assert "This job belongs to" in refusal.stderr
    assert not other_site.visits
    run("release/spider.py", source + "\nRELEASE = 2\n")
