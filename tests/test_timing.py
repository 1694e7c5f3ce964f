"""Windows and leads."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from atmos_dagster.config import GaugeSettings
from atmos_dagster.errors import InputError
from atmos_dagster.precip.timing import HOUR, Analyses, resolve_leads, sum_to_windows

SIX_HOURLY, DAILY_AT_18 = Analyses(6, pd.Timestamp("1990-01-01")), Analyses(24, pd.Timestamp("1990-01-01 18:00"))


def records(first_end, step, amounts):
    ends = pd.date_range(first_end, periods=len(amounts), freq=step)
    return pd.DataFrame({"start": ends - pd.Timedelta(step), "end": ends, "amount_mm": np.array(amounts, float)})


def ends(local_time, zone="UTC", step="D"):
    return pd.date_range(f"2020-01-01 {local_time}", "2021-01-01", freq=step, tz=zone).tz_convert(None).to_series()


@given(
    amounts=st.lists(st.sampled_from([0, 0, 0, 0.1, 0.7, 12.3] * 8 + [np.nan]), min_size=30, max_size=200),
    step_minutes=st.sampled_from([30, 60, 180]),
    window_hours=st.sampled_from([3, 6, 12, 24]),
    first_hour=st.sampled_from([0, 3, 21]),
)
def test_a_window_is_the_sum_of_all_its_records_or_unknown(amounts, step_minutes, window_hours, first_hour):
    table = records(f"2020-01-01 {first_hour}:00", f"{step_minutes}min", amounts)
    bins = table.set_index("end")["amount_mm"].resample(f"{window_hours}h", closed="right", label="right")
    expected = bins.sum(min_count=window_hours * 60 // step_minutes).dropna()
    windows = sum_to_windows(table, window_hours, GaugeSettings())
    assert list(windows["end"]) == list(expected.index)
    np.testing.assert_allclose(windows["amount_mm"], expected, atol=1e-9)


def test_hourly_records_can_make_local_days():
    gauge = GaugeSettings(day_ends="07:00", timezone="America/New_York")
    windows = sum_to_windows(records("2020-01-01", "1h", [1] * 80), 24, gauge)
    assert windows["end"].dt.hour.tolist() == [12, 12] and windows["amount_mm"].tolist() == [24, 24]


def test_two_day_windows_end_every_day():
    assert sum_to_windows(records("2020-01-01", "24h", [1, 2, 4, np.nan, 8]), 48, GaugeSettings())[
        "amount_mm"
    ].tolist() == [3, 6]


@pytest.mark.parametrize(
    ("window_ends", "analyses", "window_hours", "leads"),
    [
        (ends("00:00", step="6h"), SIX_HOURLY, 6, (6, 12, 18, 24)),
        (ends("00:00", step="6h"), DAILY_AT_18, 6, (6, 12, 18, 24)),
        (ends("05:00", step="6h"), SIX_HOURLY, 6, (12, 18, 24, 30)),
        (ends("00:00"), DAILY_AT_18, 24, (30, 54)),
        (ends("07:00", "America/New_York"), SIX_HOURLY, 24, (30, 54)),
        (ends("07:00", "America/Chicago"), SIX_HOURLY, 24, (24, 48)),
        (ends("07:00", "America/New_York"), Analyses(1, pd.Timestamp("1990-01-01")), 24, (24, 48)),
        (ends("08:30", "Asia/Kolkata"), SIX_HOURLY, 24, (24, 48)),
    ],
)
def test_default_leads(window_ends, analyses, window_hours, leads):
    assert resolve_leads(window_ends, analyses, window_hours, None, "here") == leads


def test_a_lead_that_cannot_line_up_is_refused_with_those_that_would():
    with pytest.raises(InputError, match=r"lead of 24 h.*from 30, 54, 78"):
        resolve_leads(ends("00:00"), DAILY_AT_18, 24, (24,), "here")
    assert resolve_leads(ends("07:00", "America/New_York"), SIX_HOURLY, 24, (24, 48), "here") == (24, 48)


@given(
    hour=st.integers(0, 23),
    zone=st.sampled_from(["UTC", "America/Denver", "Europe/London", "Australia/Adelaide"]),
    step_hours=st.sampled_from([1, 3, 6, 12, 24]),
)
def test_default_leads_forecast_every_window_before_it_opens(hour, zone, step_hours):
    window_ends = ends("12:00", zone) + hour * HOUR
    analyses = Analyses(step_hours, pd.Timestamp("1990-01-01"))
    for lead in resolve_leads(window_ends, analyses, 24, None, "here"):
        issued = analyses.issue_times(window_ends, lead, 24)
        assert issued.notna().all() and issued.is_unique and (issued.dt.hour % step_hours == 0).all()
        assert (window_ends - 24 * HOUR >= issued).all()
        assert ((window_ends - issued - lead * HOUR).abs() <= 3 * HOUR).all()
