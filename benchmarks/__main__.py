"""`make bench`: runs the scenarios in turn, prints their tables and draws the chart."""

import argparse
import math
import os
import platform
import resource
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import chart, shippers
from benchmarks.harness import Bench
from benchmarks.meter import Failed
from benchmarks.results import Result, table
from benchmarks.scenarios import backlog, history, hooked, live, reading, scale_out

SCENARIOS = {
    scenario.__name__.replace("_", "-"): scenario
    for scenario in (
        *(backlog.backlog, backlog.replay, backlog.tenfold, backlog.slow_backend),
        *(live.quiet, live.steady, live.latency, live.flood),
        *(hooked.hooked, scale_out.outage, scale_out.gateway),
        history.finished_files,
        *(reading.why, reading.tail, reading.backend),
    )
}


def main() -> int:
    args = _arguments()
    # The peers hold every file open.
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    args.out.mkdir(parents=True, exist_ok=True)
    peers = [] if args.alone else shippers.peers(args.fluent_bit, args.collector, args.vlagent)
    if not (args.alone or args.fluent_bit):
        print("Fluent Bit is left out: name its binary with FLUENT_BIT=PATH", file=sys.stderr)
    releases = [shippers.OURS]
    if shippers.FIRST_RELEASE.exists() and not args.alone:
        releases.append(shippers.FIRST)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {sys.version}")

    sound, targets = True, []
    for name in args.scenarios or SCENARIOS:
        saved = args.out / f"{name}.json"
        saved.unlink(missing_ok=True)
        print(f"\n## {name} (load average {os.getloadavg()[0]:.2f})\n", flush=True)
        try:
            with tempfile.TemporaryDirectory(prefix="bench") as scratch:
                servers = args.collector, args.victorialogs
                bench = Bench(Path(scratch), releases, peers, *servers, args.scale, args.rounds)
                result = SCENARIOS[name](bench)
        except Failed as failure:
            print(f"Failed: {failure}")
            sound = False
            continue
        print(f"{result.title}\n\n{table(result.rows)}", flush=True)
        result.save(saved)
        targets += result.targets
        for row in result.rows:
            if row.get("Missing"):
                loser = row.get("Shipper", shippers.OURS.name)
                print(f"\nRecords are missing from {loser}")
                sound = sound and loser != shippers.OURS.name

    if targets:
        print(f"\n## Targets\n\n{table([target.row() for target in targets])}")
    # Earlier results stay in the chart, so that one scenario can be run again.
    kept = {name: args.out / f"{name}.json" for name in SCENARIOS}
    results = {name: Result.load(path) for name, path in kept.items() if path.exists()}
    if chart.draw(results, args.out / "performance.png"):
        print(f"\nThe chart is {args.out / 'performance.png'}")
    return 0 if sound else 1


def _arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:16}{scenario.__doc__}" for name, scenario in SCENARIOS.items())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measures raylog-otel beside its peers. Exits with 1 if it loses a record.",
        epilog=f"scenarios:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("scenarios", nargs="*", metavar="SCENARIO", help="default: all")
    add("--alone", action="store_true", help="leave the peers and the first release out")
    add("--rounds", type=_rounds, default=3, help="how often each contender runs (default: 3)")
    add("--scale", type=_scale, default=1.0, help="multiplies the sizes: 0.1 gives a quick look")
    add("--out", type=Path, default=Path("build/bench"), metavar="DIR", help="for the results")
    for flag, built in (
        ("--fluent-bit", ""),
        ("--collector", "otelcol-filelog"),
        ("--vlagent", "vlagent"),
        ("--victorialogs", "victoria-logs"),
    ):
        default = shutil.which(shippers.BUILT / built if built else "fluent-bit")
        add(flag, type=_binary, default=default, metavar="PATH", help="its binary")
    args = parser.parse_args()
    if unknown := [name for name in args.scenarios if name not in SCENARIOS]:
        parser.error(f"there is no scenario {unknown[0]!r}: use {', '.join(SCENARIOS)}")
    return args


def _binary(text: str) -> Path:
    if found := shutil.which(os.path.expanduser(text)):
        return Path(found).absolute()
    raise argparse.ArgumentTypeError(f"{text} is not a program")


def _rounds(text: str) -> int:
    if int(text) > 0:
        return int(text)
    raise argparse.ArgumentTypeError("use a whole number above 0")


def _scale(text: str) -> float:
    if 0 < float(text) < math.inf:
        return float(text)
    raise argparse.ArgumentTypeError("use a number above 0")


if __name__ == "__main__":
    sys.exit(main())
