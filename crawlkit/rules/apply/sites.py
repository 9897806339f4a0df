"""Applies the events about sites: their cookies, robots.txt and health."""

from crawlkit.model import events, schema
from crawlkit.model.request import RequestSpec
from crawlkit.model.rows import Health, Robots
from crawlkit.model.schema import number_key
from crawlkit.rules.apply.handlers import Handlers
from crawlkit.rules.fetching.health import as_probe
from crawlkit.rules.tables import Tables
from crawlkit.web import cookies

handlers = Handlers()


@handlers.add
def _cookies_set(tables: Tables, event: events.CookiesSet) -> None:
    key = event.jar.encode()
    stored = tables.get(schema.COOKIES, key) or b""
    tables.put(schema.COOKIES, key, cookies.merge(stored, event.changes, event.at))


@handlers.add
def _robots_read(tables: Tables, event: events.RobotsRead) -> None:
    tables.set_robots(event.origin, Robots(event.at, event.text))


@handlers.add
def _host_changed(tables: Tables, event: events.HostChanged) -> None:
    host = tables.host_to_change(event.host)
    for key in _troubled_keys(event.host, host.health):
        tables.rows.delete(schema.WAITING_HOSTS.name, key)
    host.health = event.health
    for key in _troubled_keys(event.host, host.health):
        tables.put(schema.WAITING_HOSTS, key, event.host)


def _troubled_keys(name: str, health: Health) -> list[bytes]:
    """The keys under which WAITING_HOSTS lists a host with this health."""
    keys = []
    if health.down or health.consecutive_failures or health.robots_failures:
        keys.append(schema.UNHEALTHY + name.encode())
    if health.paused_until:
        keys.append(schema.PAUSED + number_key(int(health.paused_until)) + name.encode())
    return keys


@handlers.add
def _host_worked(tables: Tables, event: events.HostWorked) -> None:
    keep_as_probe(tables, event.host, event.spec)


def keep_as_probe(tables: Tables, name: str, spec: RequestSpec) -> None:
    """Remember a GET that worked. A host keeps two, in case one of the pages goes away."""
    host = tables.host_to_change(name)
    others = [other for other in host.probe_requests if other.url != spec.url]
    host.probe_requests = (as_probe(spec), *others[:1])
