import subprocess
import sys
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawlkit.web.dates import MAX_LENGTH, latest_reading

NOW = datetime(2026, 12, 31, 13, 40, tzinfo=UTC).timestamp()
HOUR, DAY = 3600, 86400


def read(text, now=NOW):
    reading = latest_reading(text, now)
    return reading and f"{datetime.fromtimestamp(reading, UTC):%Y-%m-%d %H:%M}"


PLAIN = [
    "2020-03-03",
    "2020/3/3",
    "2020.03.03",
    "20200303",
    "03.03.2020",
    " 2020年3月3日\n",
    "２０２０年３月３日",
    "2020년 3월 3일",
    "2020. 3. 3.",
    "令和2年3月3日",
    "民國109年3月3日",
    "2020年3月3日 星期二 下午3:00",
    "2020年3月3日(火) 15時30分",
    "Published: 2020-03-03",
    "发布时间：2020-03-03",
    "\u200e2020-03-03",
]
COMMON = [
    "2020-03-03T10:00:00Z",
    "2020年3月3日",
    "March 3, 2020",
    "Tue, 03 Mar 2020 10:00:00 +0000",
]
WORDED = [
    "March 3, 2020",
    "3rd March 2020",
    "Tuesday, 3 Mar 2020",
    "Posted on March 3rd, 2020 by Jane Doe",
    "Published: Mar 3, 2020 · 5 min read",
    "March 3, 2020 | 10:00 AM",
    "3. März 2020",
    "Publié le 3 mars 2020",
    "3 de marzo de 2020",
    "3 марта 2020 г.",
    "3 Mart 2020",
    "٣ مارس ٢٠٢٠",
    "2020-03-03 来源：新华网",
    "mar, 3 mar. 2020",
    "2020. március 3.",
    "3 मार्च 2020",
    "03-MAR-20",
    "3 tháng 3 năm 2020",
    "Tue Mar 3 10:00:00 2020",
]


@pytest.mark.parametrize("text", PLAIN + WORDED)
def test_a_day_lasts_until_it_ends_in_the_last_time_zone(text):
    assert read(text) == "2020-03-04 12:00"


@pytest.mark.parametrize(
    ("text", "latest"),
    [
        ("2026-12-30T10:00:00Z", "2026-12-30 10:00"),
        ("2026-12-30T10:00:00.123+08:00", "2026-12-30 02:00"),
        ("2026-12-30 10:00 -0530", "2026-12-30 15:30"),
        ("2026-12-30 10:00", "2026-12-30 22:00"),
        ("12/30/2026 1:05 PM", "2026-12-31 01:05"),
        ("Wed, 30 Dec 2026 10:00:00 +0800", "2026-12-30 02:00"),
        ("Wed, 30 Dec 2026 10:00:00 GMT", "2026-12-30 10:00"),
        ("30 Dec 26 10:00:00 GMT", "2026-12-30 10:00"),
        ("3 listopada 2020", "2020-11-04 12:00"),  # October in Croatian, November in Polish.
        ("Jan 3 2020, updated Dec 5", "2026-12-06 12:00"),
        ("Dec 30, 2026 10:00 AM CST", "2026-12-30 22:00"),
        ("1798700000", "2026-12-31 06:53"),
        ("1798700000123", "2026-12-31 06:53"),
        ("03/12/2026", "2026-12-04 12:00"),
        ("12/03/2026", "2026-12-04 12:00"),
        ("30.01.20", "2020-01-31 12:00"),
        ("26/12/20", "2026-12-21 12:00"),
        ("2026-11", "2026-12-01 12:00"),
        ("March 2020", "2020-04-01 12:00"),
        ("2025", "2026-01-01 12:00"),
        ("12月30日", "2026-12-31 12:00"),
        ("1 Mart 2020 10:00", "2020-03-01 22:00"),
        ("Jan 5", "2026-01-06 12:00"),
        ("Jan 1", "2027-01-02 12:00"),
        ("2020-01-02, updated 2026-12-01", "2026-12-02 12:00"),
        ("Updated Dec 1, 2026; first published 2020-01-02", "2026-12-02 12:00"),
    ],
)
def test_doubt_is_settled_towards_the_later_time(text, latest):
    assert read(text) == latest


@pytest.mark.parametrize(
    ("text", "age"),
    [
        ("just now", 0),
        ("yesterday", 0),
        ("20 minutes ago", 19.5 * 60),
        ("5 hours ago", 4.5 * HOUR),
        *((text, 2.5 * DAY) for text in ["3 days ago", "3天前", "3日前", "3일 전", "vor 3 Tagen"]),
        *((text, 2.5 * DAY) for text in ["发布于3天前", "Updated 3 days ago by Jo", "3 дня назад"]),
        *((text, 2.5 * DAY) for text in ["il y a 3 jours", "3天前更新", "3 दिन पहले", "3 gün önce"]),
        ("an hour ago", HOUR / 2),
        ("hace 2 semanas", 10.5 * DAY),
        ("2 months ago", 46 * DAY),
        ("2020-01-02 (updated 3 days ago)", 2.5 * DAY),
        ("Jan 3 2020, updated today", 0),
    ],
)
def test_a_relative_date_may_have_been_rounded_up(text, age):
    assert NOW - latest_reading(text, NOW) == pytest.approx(age, abs=30)


def test_last_month_may_have_ended_yesterday():
    now = datetime(2026, 12, 1, 9, tzinfo=UTC).timestamp()
    assert latest_reading("last month", now) >= now - DAY


def test_a_cached_relative_date_moves_with_the_clock():
    assert latest_reading("3 days ago", NOW + 90) - latest_reading("3 days ago", NOW) == 90


@pytest.mark.parametrize(
    "text",
    [
        *["", "no idea", "May", "42", "1.2.3", "10.30", "14:30", "2026-13-45", "Xyz 3, 2020"],
        *["1970-01-01", "0001-01-01", "1405/10/09", "8年12月30日", "99999999999 years ago"],
        "2020-03-03, updated in the autumn of 2026",
        "2020-03-03 " + "x" * MAX_LENGTH,
    ],
)
def test_what_cannot_be_read_has_no_reading(text):
    assert latest_reading(text, NOW) is None


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text("0123456789-/.:+ TZ年月日", max_size=24) | st.text(max_size=12))
def test_no_text_raises(text):
    assert isinstance(latest_reading(text, NOW), int | float | None)


def test_the_commonest_dates_do_not_import_the_slow_library():
    program = (
        "import sys; from crawlkit.web.dates import latest_reading\n"
        f"assert all(latest_reading(text, {NOW}) for text in {COMMON!r})\n"
        "assert 'dateparser' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
