import shutil

from tests.support.site import html


def test_a_copy_cannot_change_the_originals_job_but_a_moved_spider_can(project, site):
    site.pages["/"] = html("home")
    project.spider(site.url)
    project.run()
    shutil.copy(project.path / "spider.py", project.path / "other.py")
    for command in (["run"], ["replay", "--commit"]):
        assert "belongs to spider.py" in project.crawlkit(*command, "other.py", exit=1).stderr
    project.crawlkit("replay", "other.py")

    (project.path / "spider.py").unlink()
    project.crawlkit("replay", "--commit", "other.py")
