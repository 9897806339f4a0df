"""The rules on one result, on repeated items and on runs, as tables of input and answer."""

import pytest

from crawlkit.model.history import ItemVersion
from crawlkit.model.pages import StoredPage
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import CandidateRequest, DropReason, Parsed
from crawlkit.model.rows import Invocation, JobState
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import DoubtKind, Profile
from crawlkit.rules import runs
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


def assessed(*items, edited=False, **rest):
    tables = Tables(Overlay())
    tables.baseline().profiles["parse"] = Profile(has_produced=True, usual_fields=tuple(GOOD))
    prepared = [prepare_item(item, None, SETTINGS) for item in items]
    parsed = Parsed(StoredPage(URL, 200, [], b"", 0), False, False, items=prepared, **rest)
    return assess(
        tables, QueuedRequest(1, RequestSpec(URL), b"key", 1), parsed, SETTINGS, edited=edited
    )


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
    ("items", "kind", "is_blank"),
    [
        ([GOOD], None, False),
        ([{**GOOD, "badge": None}], None, False),
        ([{**GOOD, "price": None}], DoubtKind.INCOMPLETE, False),
        ([{"link": URL, "title": "Tea"}], DoubtKind.INCOMPLETE, False),
        ([GOOD, {**GOOD, "title": " "}], DoubtKind.PARTLY_INCOMPLETE, False),
        ([{**GOOD, "title": "", "price": []}], DoubtKind.INCOMPLETE, True),
        ([{"link": "http://a.test/other"}], DoubtKind.INCOMPLETE, False),
        ([dict.fromkeys(GOOD)], DoubtKind.EMPTY, True),
    ],
)
def test_items_against_the_usual_fields(items, kind, is_blank):
    assessment = assessed(*items)
    assert (assessment.suspicion and assessment.suspicion.kind) == kind
    assert assessment.is_blank is is_blank


@pytest.mark.parametrize(
    ("item", "kind", "is_blank"),
    [
        ({"name": "Tea", "cost": 3}, None, False),
        ({"name": "Tea", "price": None}, DoubtKind.INCOMPLETE, False),
        ({"link": URL, "name": None, "price": None}, DoubtKind.INCOMPLETE, True),
    ],
)
def test_after_an_edit_only_the_fields_that_an_item_still_has_are_usual(item, kind, is_blank):
    assessment = assessed(item, edited=True)
    assert (assessment.suspicion and assessment.suspicion.kind) == kind
    assert assessment.is_blank is is_blank


@pytest.mark.parametrize(
    ("change", "same_item", "same_text"),
    [
        ({"link": URL + "?from=home", "url": "anything"}, False, True),
        ({"url": "anything"}, True, True),
        ({"id": 1}, True, True),
        ({"id": "p/1"}, True, True),
        ({"at": 2}, True, True),
        ({"price": 7}, False, True),
        ({"title": "Coffee"}, False, False),
    ],
)
def test_a_signature_leaves_out_the_pages_own_url_and_id(change, same_item, same_text):
    before, after = assessed(GOOD).signatures, assessed(GOOD | change).signatures
    assert (before[0] == after[0], before[1] == after[1]) == (same_item, same_text)


def test_zero_and_false_are_values():
    item = {"a": 0, "b": False, "c": " \n", "d": None, "e": {}, "f": b"", 7: "x"}
    assert split_fields(item) == (("a", "b", "7"), ("c", "d", "e", "f"))


@pytest.mark.parametrize(
    ("old", "differs"),
    [
        ({}, False),
        ({"outputs": ("other.csv",)}, False),
        ({"source": "old"}, True),
        ({"scope": "old"}, True),
        ({"urls_hash": "old"}, True),
    ],
)
def test_what_counts_as_an_edit(old, differs):
    now = {"source": "a", "scope": "b", "urls_hash": "c"}
    assert (Invocation(**now | old).edition != Invocation(**now).edition) is differs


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
