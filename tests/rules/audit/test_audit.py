"""The audit, as tables: accepted nights, one more night, and what is concluded of that one."""

import pytest
from msgspec.structs import replace

from crawlkit.model.events import ItemStaged
from crawlkit.model.page_results import PageRecord, PageResult, ResultKind
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import RequestSpec
from crawlkit.model.rows import Invocation, JobState
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import Baseline, Doubt, DoubtKind, Profile, Suspicion
from crawlkit.rules.audit import doubts, values
from crawlkit.rules.audit.baselines import next_baseline
from crawlkit.rules.audit.collapse import Collapses
from crawlkit.rules.audit.rechecks import Rechecks, spot_check_count
from crawlkit.rules.audit.totals import RunTotals
from crawlkit.rules.audit.verdict import has_fallen, verdict_of
from crawlkit.rules.fetching.id_walks import is_soft_404
from crawlkit.rules.items.prepare import prepare_item
from crawlkit.rules.pages.assessment import count_filled, signatures_of

MISSING, FAILED, EMPTY = object(), object(), object()


def name(n):
    return "".join("abcdefghij"[int(digit)] * 3 for digit in f"{n:03}")


def shop(count=100, **fields):
    """Each page's item. A field's function takes the page's number and its usual value."""
    pages = {}
    for n in range(count):
        item = {"title": name(n), "price": f"${n + 10}.50", "stock": "yes" if n % 5 else "no"}
        pages[n] = {key: fields.get(key, lambda n, v: v)(n, value) for key, value in item.items()}
    return pages


def but(pages, numbers, outcome):
    return pages | dict.fromkeys(numbers, outcome)


class Job:
    """Audits nights of pages with one item each, and accepts those that pass."""

    def __init__(self, **settings):
        self.settings, self.baseline, self.run = Settings(**settings), Baseline(), 0
        self.known, self.events = {}, []

    def result(self, n, item):
        old_signatures, old_event = self.known.get(n, (None, 0))
        result = PageResult(bytes([n]), PageRecord(self.run, n, "parse"))
        result.old_signatures = old_signatures
        if not isinstance(item, dict):
            kind = {MISSING: ResultKind.MISSING, FAILED: ResultKind.FAILED}.get(item)
            return replace(result, kind=kind or ResultKind.READ, produced=False)
        prepared, page = prepare_item(item, None, self.settings), result.record
        profile = self.baseline.profiles.get("parse", Profile())
        page.signatures, result.longest_field = signatures_of(
            [prepared], ["http://a.test/"], profile, self.settings
        )
        page.items, page.found, page.filled = 1, 1, count_filled([prepared])
        seq = 1000 + len(self.events)
        self.events.append(ItemStaged(seq, 0.0, prepared.data, n, b"", b"", b""))
        result.staged, result.pairs = (seq,), ((old_event, seq),) if old_event else ()
        return result

    def night(self, pages, source="a"):
        self.run += 1
        state = JobState(run=self.run, baseline_run=self.run - 1, counts={"pages": 1})
        state.invocation = Invocation(source=source)
        self.results = [self.result(n, item) for n, item in pages.items()]
        collapses = Collapses(self.baseline, self.settings.max_drop)
        for result in self.results:
            collapses.count(result)
        totals = RunTotals(state, self.baseline, collapses, self.settings)
        for result in self.results:
            totals.add(result)
        for event in self.events:
            totals.note_event(event)
        verdict = verdict_of(totals)
        if verdict.accepted:
            self.baseline = next_baseline(totals)
            for result in self.results:
                if result.staged and not result.is_placeholder:
                    self.known[result.record.request] = result.record.signatures, result.staged[0]
        return verdict

    def problems(self, pages, **options):
        verdict = self.night(pages, **options)
        return [f"{one.kind} {one.field}".strip() for one in verdict.problems]


def steady_job(**settings):
    job = Job(**settings)
    for _ in range(3):
        assert job.night(shop()).accepted
    return job


NOTICE = {"title": "Down for maintenance", "price": "$0", "stock": "no"}
ALL_ZERO = shop(price=lambda n, v: "$0.00")
IN_CENTS = shop(price=lambda n, v: v.replace(".", ""))
NO_PRICES = shop(price=lambda n, v: None)
RENAMED = {n: {"title": item["title"], "cost": item["price"]} for n, item in shop().items()}

# A night, its problems, and its problems after an edit.
NIGHTS = {
    "the same": (shop(), [], []),
    "a sale": (shop(price=lambda n, v: f"${(n + 10) * 0.6:.2f}"), [], []),
    "sold out": (shop(stock=lambda n, v: "no"), [], []),
    "a quarter gone": (shop(75), [], []),
    "new at one price": (shop(160, price=lambda n, v: v if n < 100 else "$9"), [], []),
    "a tenth are notices": (but(shop(), range(10), NOTICE), [], []),
    "half gone": (shop(50), ["items"], []),
    "none left": ({}, ["items"], ["items"]),
    "half missing": (but(shop(), range(50), MISSING), ["pages", "items"], ["pages"]),
    "half failed": (but(shop(), range(50), FAILED), ["pages", "items"], ["pages"]),
    "half empty": (but(shop(), range(50), EMPTY), ["pages", "items"], ["pages"]),
    "half are notices": (but(shop(), range(50), NOTICE), ["pages", "items"], ["pages"]),
    "no prices": (NO_PRICES, ["field price"], ["field price"]),
    "renamed": (RENAMED, ["field price", "field stock"], []),
    "all zero": (ALL_ZERO, ["one value price"], ["one value price"]),
    "in cents": (IN_CENTS, ["strange values price"], []),
    "in euros": (shop(price=lambda n, v: v.replace("$", "€")), ["strange values price"], []),
    "translated": (shop(stock=lambda n, v: "ja"), ["strange values stock"], []),
}


@pytest.mark.parametrize(("pages", "problems", "after_an_edit"), NIGHTS.values(), ids=NIGHTS)
def test_what_holds_a_run(pages, problems, after_an_edit):
    assert steady_job().problems(pages) == problems
    assert steady_job().problems(pages, source="edited") == after_an_edit
    assert steady_job(max_drop=None).problems(pages) == []


@pytest.mark.parametrize(
    ("earlier", "is_steady"),
    [
        ([shop()] * 2, False),
        ([shop()] * 3, True),
        ([shop(price=lambda n, v: f"${n + 11}"), *[shop()] * 3], False),
        ([shop(price=lambda n, v: v if n > 40 else f"${n + 11}"), *[shop()] * 2], True),
    ],
)
def test_a_field_is_steady_after_two_comparisons_unless_it_once_mostly_changed(earlier, is_steady):
    job = Job()
    for pages in earlier:
        job.night(pages)
    assert bool(job.problems(IN_CENTS)) is is_steady


SAME_TEXT = {n: {**item, "title": NOTICE["title"]} for n, item in shop(8).items()}


@pytest.mark.parametrize(
    ("before", "tonight", "placeholders", "is_partial"),
    [
        (shop(), but(shop(), range(4), NOTICE), 0, False),
        (shop(), but(shop(), range(5), NOTICE), 5, False),
        (shop(), but(shop(), range(6), NOTICE), 6, True),
        (shop(), shop() | SAME_TEXT, 8, True),
        (shop(), but(shop(), range(100, 120), NOTICE), 0, False),  # New, and under max_drop.
        (shop(), but(shop(10), range(100, 120), NOTICE), 20, True),
        (but(shop(), range(6), NOTICE), but(shop(), range(6), NOTICE), 0, False),
        (but(shop(), range(20), NOTICE), but(shop(), range(26), NOTICE), 0, False),
        (shop(), but(shop(), range(20), MISSING), 0, False),
    ],
)
def test_which_pages_are_placeholders(before, tonight, placeholders, is_partial):
    job = Job()
    job.night(before)
    assert job.night(tonight).is_partial is is_partial
    assert sum(result.is_placeholder for result in job.results) == placeholders


@pytest.mark.parametrize(
    ("old", "new", "is_strange"),
    [
        ("$10.50", "$6.30", False),
        ("$1,299.00", "$779.40", False),
        ("1.299,00 €", "779,40 €", False),
        ("1 299 €", "999 €", False),
        ("$0.125", "$0.13", False),
        ("1.459 €", "1.46 €", False),
        (10.99, 9.891, False),
        (0, 20, False),
        (False, True, False),
        (20, 0, True),
        ("$10.50", "$1050", True),
        ("$10.50", "$2.10", True),
        ("$10.50", "£10.50", True),
        ("Price 10 USD", "Price 10 EUR", True),
        ("10", "Call us", True),
        ("2026-12-01", "2027-01-30", False),
        ("green tea leaves", "green tea leaves new", False),
        ("green tea leaves", "Bitte anmelden", True),
        ("緑茶の葉", "緑茶の葉 新", False),
    ],
)
def test_which_values_are_beyond_recognition(old, new, is_strange):
    fields = [(values.fields_of({"a": old}, ()), values.fields_of({"a": new}, ()))] * 5
    (changes,) = values.changes_by_field(fields)
    assert (changes.strangeness() is not None) is is_strange


@pytest.mark.parametrize(
    ("expected", "count", "variance", "fallen"),
    [
        (5, 2, 0, True),
        (10, 7, 0, False),
        (90, 40, 9, True),
        (5, 0, 4, True),
        (3, 1, 2.9, False),
        (300, 100, 291, True),
        (10, 6, 10, False),
        (0, 0, 0, False),
    ],
)
def test_a_fall_is_more_than_max_drop_and_more_than_chance(expected, count, variance, fallen):
    assert has_fallen(expected, count, variance, 0.3) is fallen


QUEUED = QueuedRequest(1, RequestSpec("http://a.test/"), b"page", 1)
SUSPICIONS = {
    "e": Suspicion(DoubtKind.EMPTY, "empty"),
    "m": Suspicion(DoubtKind.MISSING, "missing"),
    "n": None,
}


@pytest.mark.parametrize(
    ("runs", "state"),
    [
        ("n", "normal"),
        ("E", "doubtful"),
        ("EN", "normal"),
        ("EEE", "believed"),
        ("EeeE", "doubtful"),
        ("EEM", "doubtful"),
        ("EENE", "doubtful"),
        ("EEEe", "believed"),
        ("EEEm", "doubtful"),
        ("EEEn", "normal"),
    ],
)
def test_the_states_of_a_doubtful_page(runs, state):
    """A letter is one run's result. That of an accepted run is a capital."""
    doubt: Doubt | None = None
    for run, letter in enumerate(runs, 1):
        result = PageResult(
            b"page", PageRecord(run, 1, "parse"), suspicion=SUSPICIONS[letter.lower()]
        )
        doubt = doubts.after_result(doubt, QUEUED, result, now=0.0)
        for _ in range(2 if doubt and letter.isupper() else 0):  # A run can be judged again.
            doubt = doubts.after_acceptance(doubt, run)
    assert ("normal" if doubt is None else "believed" if doubt.believed else "doubtful") == state


def rechecked(results, lying_hosts=()):
    rechecks = Rechecks({"parse": Profile(is_reliable=True)})
    for result in results:
        rechecks.count(result)
    rechecks.plan(set(lying_hosts))
    return [result for result in results if rechecks.takes(result)]


@pytest.mark.parametrize(
    ("waiting", "tried", "healed", "allowed"),
    [(3, 0, 0, 3), (50, 0, 0, 5), (50, 3, 0, 2), (45, 5, 0, 0), (45, 4, 1, 45)],
)
def test_second_tries_go_on_only_if_one_of_the_first_heals(waiting, tried, healed, allowed):
    empty = PageResult(b"", PageRecord(2, 1, "parse"), produced=False, suspicion=SUSPICIONS["e"])
    again = replace(empty, retry_group="parse empty new")
    works = replace(again, produced=True, suspicion=None)
    assert len(rechecked([empty] * waiting + [again] * tried + [works] * healed)) == allowed


@pytest.mark.parametrize(("spared", "checks"), [(4, 0), (5, 1), (49, 9), (500, 10), (5000, 100)])
def test_how_many_spared_pages_are_checked(spared, checks):
    assert spot_check_count(spared) == checks


def test_the_longest_spared_pages_are_checked_first_and_all_of_a_host_that_lies():
    results = [
        PageResult(b"", PageRecord(30, 1, "parse", fetched_run=run), host=host)
        for run in range(20, 0, -1)
        for host in ("a", "b")
    ]
    assert {result.record.fetched_run for result in rechecked(results)} == {1, 2, 3, 4}
    assert sum(result.host == "b" for result in rechecked(results, ["b"])) == 20


@pytest.mark.parametrize(
    ("items", "ends"),
    [
        ("abcxxxxx", True),
        ("abcxxxx", False),
        ("abcxx xxx", False),
        ("abxxxxx", False),
        ("ababcxxxxx", False),
        ("xxxxxxxx", False),
    ],
)
def test_a_soft_404_is_five_equal_items_in_a_row_among_different_ones(items, ends):
    signatures = {n: ord(letter) for n, letter in enumerate(items) if letter != " "}
    assert is_soft_404(signatures, len(items) - 1) is ends
