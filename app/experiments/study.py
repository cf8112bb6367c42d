"""A study: several arms, each trained on the same seeds."""

import itertools
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

from annotated_types import Interval

from inferl.app.config.loading import Override
from inferl.app.config.schema import Config
from inferl.app.config.variants import ConfigVariants

DEFAULT_SEED_COUNT = 5
DEFAULT_TUNING_SEED_COUNT = 2
DEFAULT_MAX_EXTENSIONS = 3
TUNING_SEED_OFFSET = 10_000  # tuning seeds start this far above the reported ones
SeedCount = Annotated[int, Interval(ge=1, le=TUNING_SEED_OFFSET)]


@dataclass
class Arm:
    name: str
    source: str
    overrides: list[Override]
    task: str | None = None  # arms are compared within a task; None stands for the environment
    grid: dict[str, list[Any]] = field(default_factory=dict)  # the values to tune, by key
    published: dict[str, float] = field(default_factory=dict)  # by summary metric

    def list_candidates(self) -> list[dict[str, Any]]:
        """Return every combination of the values in `grid`. An empty grid gives `[{}]`."""
        combinations = itertools.product(*self.grid.values())
        return [dict(zip(self.grid, values, strict=True)) for values in combinations]

    def build_config(self, candidate: dict[str, Any]) -> Config:
        """Build the arm's config, with the overrides in `candidate`."""
        return self._variants.load_variant(candidate)

    @cached_property
    def _variants(self) -> ConfigVariants:
        return ConfigVariants(self.source, self.overrides)


@dataclass
class Study:
    """The field names are the keys of study.json."""

    title: str
    arms: list[Arm]
    seeds: int
    tuning_seeds: int = DEFAULT_TUNING_SEED_COUNT
    keys: list[str] = field(default_factory=list)  # the config keys that the user varied
    notes: list[str] = field(default_factory=list)  # shown at the top of the report
    measures: list[str] = field(default_factory=list)  # summary metrics; empty for the defaults
    curves: list[str] = field(default_factory=list)  # the columns of metrics.csv to plot
    max_extensions: int = 0  # the values that tuning may add to an arm's grid
