from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyturn.controller.reload.windows import Windows
from keyturn.errors import InputError


@pytest.mark.parametrize(
    ("text", "now", "opening"),
    [
        ("03:00-04:00", "2026-06-01 12:00", "2026-06-02 03:00"),
        ("3:00 - 4:00 utc", "2026-06-01 03:59", "2026-06-01 03:59"),
        ("03:00-04:00", "2026-06-01 04:00", "2026-06-02 03:00"),
        ("03:00-04:00 Europe/Berlin", "2026-06-01 12:00", "2026-06-02 01:00"),
        # Friday's window runs into Saturday, and Sunday has none to run into Monday.
        ("Mon-Fri 22:00-02:00", "2026-06-06 01:00", "2026-06-06 01:00"),
        ("Mon-Fri 22:00-02:00", "2026-06-08 01:00", "2026-06-08 22:00"),
        ("FRI-MON 00:00-24:00", "2026-06-02 00:00", "2026-06-05 00:00"),
        ("Saturday, sun 10:00-11:00;\r\nWed 05:00-06:00\n", "2026-06-01 00:00", "2026-06-03 05:00"),
        # Summer time skips 02:00 to 03:00 on 29 March, and has it twice on 25 October.
        ("02:30-03:30 Europe/Berlin", "2026-03-28 12:00", "2026-03-29 01:00"),
        ("Sun 02:00-03:00 Europe/Berlin", "2026-03-23 12:00", "2026-04-05 00:00"),
        ("02:00-03:00 Europe/Berlin", "2026-10-25 01:30", "2026-10-25 01:30"),
        ("Always", "2026-06-01 12:00", "2026-06-01 12:00"),
    ],
)
def test_opening(text, now, opening):
    now, opening = (datetime.fromisoformat(each).replace(tzinfo=UTC).timestamp() for each in (now, opening))
    assert Windows.parse(text).next_opening(now) == opening


@pytest.mark.parametrize(
    "text", ["", ";", "03:00", "03:00-03:00", "25:00-26:00", "Mo 03:00-04:00", "0 3 * * *", "03:00-04:00 Europe"]
)
def test_refused(text):
    with pytest.raises(InputError):
        Windows.parse(text)


@given(st.lists(st.sampled_from(["Mon", "sun", "-", ",", ";", " ", "03:00", "24:00", "9:30-2:00", "CET", "/", ".."])))
def test_any_text_is_refused_or_opens_within_two_weeks(words):
    try:
        windows = Windows.parse("".join(words))
    except InputError:
        return
    now = 1_780_000_000
    opening = windows.next_opening(now)
    assert now <= opening <= now + 14 * 86400
    assert windows.next_opening(opening) == opening
