"""The conventions of time that logs, models and verdicts share."""

from datetime import UTC, datetime

SESSION_GAP_SECONDS = 30 * 60  # a longer pause ends a session


def epoch_seconds(moment: datetime) -> float:
    """Seconds since 1970. A moment with no zone is in UTC."""
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
