"""Names and averages the `info` values that episodes report."""

import statistics
from collections.abc import Sequence

from inferl.datamodules.settings import SUCCESS_KEY

SUCCESS_METRIC = "success_rate"
INFO_PREFIX = "info_"


def get_column_name(key: str) -> str:
    """Return the column of episodes.csv for `info[key]`."""
    return key if key == SUCCESS_KEY else INFO_PREFIX + key


def average_infos(infos: Sequence[dict[str, float]]) -> dict[str, float]:
    """Return each key's mean over the episodes that reported it, by metric name.

    An episode without `is_success` counts as a failure: many environments report only successes.
    """
    metrics = {}
    for key in sorted(set().union(*infos)):
        if key == SUCCESS_KEY:
            metrics[SUCCESS_METRIC] = statistics.fmean(info.get(key, 0.0) for info in infos)
        else:
            values = [info[key] for info in infos if key in info]
            metrics[get_column_name(key)] = statistics.fmean(values)
    return metrics
