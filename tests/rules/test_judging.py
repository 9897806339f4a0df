"""The rules on doubtful pages and held runs, as tables of input and expected answer."""

import pytest

from crawlkit.model.pages import StoredPage
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import CandidateRequest, DropReason, Parsed
from crawlkit.model.rows import Invocation, ItemVersion, JobState
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import DoubtKind, Profile, Quality, Sample, SecondTries, Tally
from crawlkit.rules import runs, second_tries
from crawlkit.rules.audit import baselines, verdicts
from crawlkit.rules.fetching import scope
from crawlkit.rules.items.delivery import Delivery, classify
from crawlkit.rules.items.prepare import prepare_item, split_fields
from crawlkit.rules.pages.assessment import assess
from crawlkit.rules.runs import StartMode
from crawlkit.rules.tables import Tables
from crawlkit.store.overlay import Overlay

URL = "http://a.test/p/1"
SETTINGS = Settings(volatile_fields=("at",))
GOOD = {"link": URL, "title": "Tea", "price": 0, "at": 1}


def link(drop_reason=None):
    return CandidateRequest(RequestSpec(URL), b"key", drop_reason)


def assessed(*items, **rest):
    tables = Tables(Overlay())
    tables.profile("parse").usual_fields = tuple(GOOD)
    prepared = [prepare_item(item, None, SETTINGS) for item in items]
    parsed = Parsed(StoredPage(URL, 200, [], b"", 0), False, False, prepared, **rest)
    return assess(tables, QueuedRequest(1, RequestSpec(URL), b"key", 1), parsed, SETTINGS)


@pytest.mark.parametrize(
    ("result", "produced"),
    [
        ({}, False),
        ({"links": [link()]}, True),
        ({"links": [link(DropReason(scope.TOO_OLD))]}, True),
        ({"links": [link(DropReason(scope.UNFETCHABLE))]}, False),
        ({"duplicates": 1}, True),
        ({"dropped_items": ["sold out"]}, True),
        ({"skipped": True}, True),
    ],
)
def test_what_counts_as_producing_something(result, produced):
    assessment = assessed(**result)
    assert (assessment.produced, assessment.suspicion is None) == (produced, produced)


@pytest.mark.parametrize(
    ("items", "kind", "quality", "found"),
    [
        ([GOOD], None, Quality.NORMAL, 1),
        ([{**GOOD, "badge": None}], None, Quality.NORMAL, 1),
        ([{**GOOD, "price": None}], DoubtKind.INCOMPLETE, Quality.DOUBTFUL, 1),
        ([{"link": URL, "title": "Tea"}], DoubtKind.INCOMPLETE, Quality.DOUBTFUL, 1),
        ([GOOD, {**GOOD, "title": " "}], DoubtKind.PARTLY_INCOMPLETE, Quality.NORMAL, 2),
        ([{**GOOD, "title": "", "price": []}], DoubtKind.INCOMPLETE, Quality.BLANK, 0),
        ([{"link": "http://a.test/other"}], DoubtKind.INCOMPLETE, Quality.DOUBTFUL, 1),
        ([dict.fromkeys(GOOD)], DoubtKind.EMPTY, Quality.BLANK, 0),
    ],
)
def test_items_against_the_usual_fields(items, kind, quality, found):
    assessment = assessed(*items)
    assert (assessment.suspicion and assessment.suspicion.kind) == kind
    assert (assessment.quality, assessment.count_found()) == (quality, found)


def test_zero_and_false_are_values():
    item = {"a": 0, "b": False, "c": " \n", "d": None, "e": {}, "f": b"", 7: "x"}
    assert split_fields(item) == (("a", "b", "7"), ("c", "d", "e", "f"))


@pytest.mark.parametrize(
    ("rate", "count", "out_of", "fallen"),
    [
        (1.0, 2, 5, True),
        (1.0, 5, 10, False),  # Half is not under half.
        (0.9, 40, 100, True),
        (0.3, 0, 60, True),
        (0.2, 0, 25, True),
        (0.03, 1, 100, False),  # Under half, but by chance.
        (0.03, 100, 10_000, True),
        (0.0, 0, 100, False),
    ],
)
def test_a_fall_is_more_than_max_drop_and_more_than_chance(rate, count, out_of, fallen):
    assert verdicts.has_fallen(rate, count, out_of, 0.5) is fallen


def sample(pages, produced=None, priced=None, failed=0):
    produced = pages if produced is None else produced
    filled = {"price": produced if priced is None else priced}
    return Sample([Tally(pages, produced, produced, filled), Tally(), Tally()], failed=failed)


@pytest.mark.parametrize(
    ("baseline", "current", "fallen"),
    [
        ([sample(20)], sample(20, produced=9), ["pages"]),
        ([sample(20)], sample(9, failed=11), ["pages"]),
        ([sample(20)], sample(20, priced=9), ["field"]),
        ([sample(20)], sample(4, produced=0), []),
        ([sample(4)], sample(20, produced=0), []),
        ([sample(2), sample(3)], sample(5, priced=0), ["field"]),
        ([sample(40, produced=16)], sample(40, produced=12), []),
    ],
)
def test_a_callback_against_its_baseline(baseline, current, fallen):
    problems = verdicts.callback_falls("parse", Profile(current, baseline), 0.5)
    assert [problem.kind for problem in problems] == fallen


@pytest.mark.parametrize(
    ("waiting", "tried", "healed", "allowed"),
    [(3, 0, 0, 3), (50, 0, 0, 5), (50, 3, 0, 2), (45, 5, 0, 0), (45, 5, 1, 45)],
)
def test_second_tries_go_on_only_if_one_of_the_first_heals(waiting, tried, healed, allowed):
    assert second_tries.allowance(SecondTries(waiting, tried, healed)) == allowed


@pytest.mark.parametrize(
    ("old", "differs"),
    [
        ({}, False),
        ({"scope": ""}, False),  # As format 1 left it.
        ({"outputs": ("other.csv",)}, False),
        ({"source": "old"}, True),
        ({"scope": "old"}, True),
        ({"urls_hash": "old"}, True),
    ],
)
def test_what_counts_as_an_edit(old, differs):
    now = {"source": "a", "scope": "b", "urls_hash": "c"}
    assert baselines.differs(Invocation(**now | old), Invocation(**now)) is differs


@pytest.mark.parametrize(
    ("key", "latest", "text_owner", "incremental", "expected"),
    [
        (b"k", None, None, True, Delivery.NEW),
        (b"k", ItemVersion(2, b"same"), None, False, Delivery.SAME_KEY),
        (b"k", ItemVersion(1, b"same"), None, False, Delivery.NEW),
        (b"k", ItemVersion(1, b"same"), None, True, Delivery.UNCHANGED),
        (b"k", ItemVersion(1, b"other"), ItemVersion(1, b"k"), True, Delivery.UPDATE),
        (b"k", None, ItemVersion(1, b"other key"), True, Delivery.SAME_CONTENT),
        (b"k", None, ItemVersion(1, b"other key"), False, Delivery.NEW),
        (b"", ItemVersion(2, b"same"), None, True, Delivery.NEW),
        (b"", ItemVersion(1, b"same"), None, True, Delivery.UNCHANGED),
    ],
)
def test_an_item_against_earlier_ones(key, latest, text_owner, incremental, expected):
    item = prepare_item(GOOD, None, SETTINGS)._replace(key=key, digest=b"same")
    found = classify(item, latest=latest, text_owner=text_owner, run=2, incremental=incremental)
    assert found is expected


@pytest.mark.parametrize(
    ("state", "modes"),
    [
        (JobState(), "CONTINUE FRESH JOIN"),
        (JobState(run=1), "FRESH"),
        (JobState(run=1, finished=True), "CONTINUE FRESH"),
        (JobState(run=1, paused="outage"), "FRESH"),
        (JobState(run=1, paused="outage", incremental=True), "CONTINUE FRESH JOIN"),
    ],
)
def test_which_modes_start_a_new_run(state, modes):
    assert [mode.name for mode in StartMode if runs.starts_new_run(state, mode)] == modes.split()


@pytest.mark.parametrize(
    ("state", "setting", "ignores_fbclid"),
    [
        (JobState(), None, True),
        (JobState(), (), False),
        (JobState(run=3), None, False),
        (JobState(run=3), ("fbclid",), True),
        (JobState(run=3, invocation=Invocation(ignore_params=("fbclid",))), None, True),
    ],
)
def test_a_job_keeps_the_ignored_parameters_that_it_began_with(state, setting, ignores_fbclid):
    ignored = runs.ignored_params(state, Settings(ignore_params=setting))
    assert ("fbclid" in ignored) is ignores_fbclid
