"""The manual's login recipe against a real Django admin, whose sessions keep expiring."""

import subprocess
import sys

import pytest

from tests.plugins.redis.conftest import redis  # noqa: F401
from tests.support.project import until

SERVER = """
import itertools, pathlib, django
from django.conf import settings

settings.configure(
    SECRET_KEY="test", ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], STATIC_URL="/static/",
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite",
                           "OPTIONS": {"timeout": 60, "transaction_mode": "IMMEDIATE"}}},
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    INSTALLED_APPS=["django.contrib." + name
                    for name in ("admin", "auth", "contenttypes", "sessions", "messages")],
    MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware",
                "django.middleware.csrf.CsrfViewMiddleware",
                "django.contrib.auth.middleware.AuthenticationMiddleware",
                "django.contrib.messages.middleware.MessageMiddleware", __name__ + ".expiring"],
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True,
                "OPTIONS": {"context_processors": [
                    "django.template.context_processors.request",
                    "django.contrib.auth.context_processors.auth",
                    "django.contrib.messages.context_processors.messages"]}}],
)
django.setup()
from django.contrib import admin
from django.contrib.auth.models import Group, User
from django.contrib.sessions.models import Session
from django.core.management import call_command
from django.core.servers.basehttp import get_internal_wsgi_application, run
from django.urls import path

urlpatterns, served = [path("admin/", admin.site.urls)], itertools.count(1)


def expiring(get_response):
    def middleware(request):
        response = get_response(request)
        if request.method == "POST":
            print("login", flush=True)
        elif "/change/" in request.path and response.status_code == 200 and next(served) % 17 == 0:
            Session.objects.all().delete()
        return response

    return middleware


call_command("migrate", verbosity=0)
User.objects.create_superuser("admin", password="secret")
Group.objects.bulk_create(Group(name=f"group {n}") for n in range(60))
run("127.0.0.1", 0, get_internal_wsgi_application(), threading=True,
    on_bind=lambda port: pathlib.Path("port").write_text(str(port)))
"""
METHODS = """
async def authenticate(self):
    form = await self.fetch(self.start_urls[0])
    if await self.is_logged_out(form):
        await self.fetch(form.submit("form", {"username": "admin", "password": "secret"}))

async def is_logged_out(self, response):
    return bool(response.css("form#login-form"))

async def parse(self, response):
    for link in response.css("#result_list th.field-__str__ a"):
        yield response.follow(link, callback=self.group)

async def group(self, response):
    yield {"title": response.css("#id_name::attr(value)").get()}
"""


@pytest.fixture
def admin(project):
    project.write("server.py", SERVER)
    port = project.path / "port"
    with (project.path / "logins").open("w") as logins:
        command = [sys.executable, "server.py"]
        server = subprocess.Popen(
            command, cwd=project.path, stdout=logins, stderr=subprocess.DEVNULL
        )
    try:
        until(lambda: port.exists() and port.read_text())
        start = f"http://127.0.0.1:{port.read_text()}/admin/auth/group/"
        project.spider(start, methods=METHODS, retries=0)
        yield
    finally:
        server.kill()
        server.wait()


def check(project, output):
    assert project.titles(output) == sorted(f"group {n}" for n in range(60))
    # No expiry costs two logins. It costs none if the last pages were already being served.
    logins = len((project.path / "logins").read_text().split())
    assert 1 < logins <= 1 + 60 // 17


def test_no_page_is_lost(project, admin):
    project.run()
    check(project, "items.jsonl")


def test_the_workers_of_a_cluster_share_each_login(project, admin, redis):  # noqa: F811
    words = ("run", "spider.py", "--job", redis.url, "-o")
    workers = [project.spawn(*words, f"{n}.jsonl") for n in range(2)]
    assert [worker.wait(120) for worker in workers] == [0, 0]
    check(project, "0.jsonl")
