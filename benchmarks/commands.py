"""Times the commands that read files, as whole processes, on a small log and a large one."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from replay import CONFIG, KINDS, LAGWISE, RUN_SQL, make_files, run

SPELLED = "strftime(time, '%b %d, %Y %I:%M:%S %p')"
STRETCHED = "timestamp '2021-01-01' + (time - timestamp '2025-01-01') * 52"  # 14 days become two years


def rewritten(folder, name, time):
    for kind in KINDS:
        query = f"copy (select * replace ({time} as time) from '{folder}/{kind}.csv') to '{folder}/{name}-{kind}.csv'"
        run(sys.executable, "-c", RUN_SQL, query)
    return [f"--{kind}={folder}/{name}-{kind}.csv" for kind in KINDS]


def commands(folder):
    config, files = folder / "experiments.toml", [f"--{kind}={folder}/{kind}.csv" for kind in KINDS]
    (minutes := folder / "minutes.toml").write_text(CONFIG.replace('"1h"', '"1m"'))
    replay = LAGWISE, "replay", config
    return {
        "replay": [*replay, *files],
        "replay, as the first run after installing": ["env", f"NUMBA_CACHE_DIR={folder}/cache", *replay, *files],
        "replay, with dates such as Mar 14, 2026 03:05:00 PM": [*replay, *rewritten(folder, "us", SPELLED)],
        "replay, over two years of one-minute windows": [
            LAGWISE,
            "replay",
            minutes,
            *rewritten(folder, "long", STRETCHED),
        ],
        "replay --html": [*replay, *files, f"--html={folder}/report.html"],
        "replay --outcomes": [*replay, *files, f"--outcomes={folder}/outcomes.parquet"],
        "check": [LAGWISE, "check", config, *files],
        "window": [LAGWISE, "window", config, *files],
        "plan": [LAGWISE, "plan", config, *files, "--lift=0.1"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 5_000_000], help="allocations")
    print(f"{'':55} {'rows':>10} {'wall s':>7} {'CPU s':>7} {'peak MB':>8}")
    for rows in parser.parse_args().rows:
        with TemporaryDirectory() as scratch:
            make_files(folder := Path(scratch), rows, endings=["csv"])
            for name, command in commands(folder).items():
                _, wall, cpu, peak = run(*command)
                print(f"{name:55} {rows:10,} {wall:7.2f} {cpu:7.2f} {peak:8.0f}", flush=True)


if __name__ == "__main__":
    main()
