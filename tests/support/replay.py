"""`python -m tests.support.replay SETTINGS`: run the pipeline after each day that has events, and list the alarms.

Spark's steps are replaced as in `sparkless_deployment`, so the settings must name one baseline and no comparison.
"""

import datetime as dt
import sys
from pathlib import Path

from nightshelf import api
from nightshelf.jobs.ingest import read_events
from nightshelf.schemas.settings_file import load_settings
from tests.support.commands import invoke_command
from tests.support.sparkless_deployment import patch_spark_steps


def replay_days_with_events(config):
    times = read_events(load_settings(config))["time"].to_pandas()
    event_days = sorted(set(times.dt.date))
    alarm_count = 0
    for day in event_days:
        date = day + dt.timedelta(1)
        try:
            summary = api.run(config=config, date=date).summary
        except api.NightshelfError as error:
            alarm_count += 1
            print(date, "stopped:", error, flush=True)
            continue
        alarm_count += bool(summary["warnings"])
        counts = {key: summary["lists"][key] for key in ("listed_items", "eligible_items", "turnover")}
        print(date, counts, *summary["warnings"], flush=True)
        invoke_command("prune", "--keep", 1, "--config", config)
    print(f"{alarm_count} of {len(event_days)} runs raised an alarm.")


if __name__ == "__main__":
    with patch_spark_steps():
        replay_days_with_events(Path(sys.argv[1]))
