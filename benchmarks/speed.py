"""Runs the timings of docs/performance.md. It needs the `peers` extra and an idle machine.

With no PART it runs every part, which takes about 25 minutes.
"""

import argparse

from timing import (
    action_spaces,
    cli_latency,
    environments,
    observation_spaces,
    pcx_comparison,
    sb3_comparison,
    solver_convergence,
    throughput_grid,
)

PARTS = {
    "dqn": sb3_comparison.benchmark_dqn,
    "ppo": sb3_comparison.benchmark_ppo,
    "pong": sb3_comparison.benchmark_pong,
    "environments": environments.benchmark_environments,
    "atari-stepping": environments.benchmark_atari_stepping,
    "observations": observation_spaces.benchmark_observations,
    "actions": action_spaces.benchmark_actions,
    "shapes": throughput_grid.benchmark_shapes,
    "algorithms": throughput_grid.benchmark_algorithms,
    "pcx": pcx_comparison.benchmark_updates,
    "settling": solver_convergence.benchmark_solvers,
    "commands": cli_latency.benchmark_commands,
    "reuse": cli_latency.benchmark_reuse,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--gpu", action="store_true", help="run the SB3 comparisons on a GPU")
    parser.add_argument("--threads", type=int, default=1, help="threads in the SB3 comparisons")
    parser.add_argument("--rounds", type=int, default=3, help="repetitions of each comparison")
    parser.add_argument("--pcx", metavar="PYTHON", help="an interpreter that has pcx installed")
    options = parser.parse_args()
    for part in options.parts:
        if part not in PARTS:
            parser.error(f"unknown part {part!r}; expected one of {', '.join(PARTS)}")
    for part in options.parts:
        PARTS[part](options)


if __name__ == "__main__":
    main()
