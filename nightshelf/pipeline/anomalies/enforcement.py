"""An anomaly, and the decision whether it stops a run."""

from collections.abc import Iterable
from dataclasses import dataclass

from nightshelf.schemas.errors import NightshelfError
from nightshelf.schemas.settings import Settings
from nightshelf.storage.health import format_warning, is_accepted


@dataclass(frozen=True)
class Anomaly:
    check: str  # its public name
    observed: str
    expected: str
    advice: str
    stops_first_run: bool = False

    def __str__(self) -> str:
        return format_warning(f"{self.observed}, and {self.expected}", self.check)


def enforce_anomaly_checks(
    anomalies: Iterable[Anomaly], is_first_run: bool, settings: Settings, error_type: type[NightshelfError]
) -> tuple[str, ...]:
    """Raise `error_type` for the anomalies that `settings.accept` lacks, or else return them all as warnings.

    On a workspace's first run most only warn, because there are no published lists to protect.
    """
    anomalies = list(anomalies)
    fatal_anomalies = [
        anomaly
        for anomaly in anomalies
        if (anomaly.stops_first_run or not is_first_run) and not is_accepted(anomaly.check, settings.accept)
    ]
    if fatal_anomalies:
        outcome = "The run stopped." if is_first_run else "The run stopped, and the previous lists remain live."
        causes = " ".join(f"{anomaly} {anomaly.advice}." for anomaly in fatal_anomalies)
        flags = " ".join(f"--accept {anomaly.check}" for anomaly in fatal_anomalies)
        raise error_type(f"{outcome} {causes} To continue anyway, pass {flags}.")
    return tuple(map(str, anomalies))
