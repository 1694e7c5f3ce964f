"""The present, read in one place so that a replay can set it."""

from datetime import UTC, datetime, timedelta

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def now() -> datetime:
    """In UTC without a zone, like every time in this package."""
    return datetime.now(UTC).replace(tzinfo=None, microsecond=0)


def span(length: timedelta) -> str:
    """A length of time for people."""
    return f"{length / HOUR:.0f} h" if length < 3 * DAY else f"{length.days:,} days"
