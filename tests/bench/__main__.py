"""Runs benchmarks, and writes their results, tables and chart."""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import confluent_kafka

from bench import report
from bench.results import METRICS, Results, Series, number
from bench.scenarios import Scenario, catalogue, warm_up_broker
from bench.stage import Stage, Trial
from rig import process
from rig.apache import POM
from rig.relay import BUILD

FOLDER = BUILD / "bench"


def positive(kind: type, text: str) -> float:
    if not 0 < (value := kind(text)) < float("inf"):
        raise ValueError
    return value


def parse_options() -> argparse.Namespace:
    def positive_integer(text: str) -> float:
        return positive(int, text)

    def positive_number(text: str) -> float:
        return positive(float, text)

    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--only", default="headline", help="scenarios or groups, joined by commas")
    parser.add_argument("--who", default="", help="only the entries with these words; | separates choices")
    parser.add_argument("--scale", type=positive_number, default=1, help="multiplies every backlog and table")
    parser.add_argument("--repeats", type=positive_integer, help="runs of each entry")
    parser.add_argument("--load-seconds", type=positive_integer, default=8, help="of each steady load")
    return parser.parse_args()


def choose(only: str, scenarios: dict[str, Scenario], results: Results, scale: float) -> list[str]:
    def is_measured(name: str) -> bool:
        return [series.workload for series in results.of(name)] == [
            str(entry.workload.scaled(scale)) for entry in scenarios[name].entries]

    chosen = []
    for word in only.replace(",", " ").split():
        names = [name for name, scenario in scenarios.items() if word in (name, scenario.group, "all")]
        if not names:
            groups = dict.fromkeys(scenario.group for scenario in scenarios.values())
            sys.exit(f'There is no scenario "{word}". ONLY takes "all", or from these:\n' + "\n".join(
                f"  {group}: {', '.join(name for name, each in scenarios.items() if each.group == group)}"
                for group in groups))
        for name in names:
            needed = scenarios[name].needs
            chosen += [needed, name] if needed and not is_measured(needed) else [name]
    return list(dict.fromkeys(chosen))


def describe_machine(stage: Stage) -> dict[str, str]:
    def version(name: str) -> str:
        return re.findall(rf"<{name}\.version>(.*?)<", POM.read_text())[0]

    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [os.uname().machine]
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return {
        "Machine": f"{len(os.sched_getaffinity(0))} cores ({model[0]}) and {memory_gib:.0f} GiB, shared by "
                   "the servers, the relay and the load",
        "Servers": f"PostgreSQL {stage.postgres.admin.value('SHOW server_version').split()[0]}, "
                   f"Apache Kafka {version('kafka')}",
        "Relays": f"librdkafka {confluent_kafka.libversion()[0]}; "
                  f"Debezium {version('debezium')} on Kafka Connect {version('kafka')}, "
                  f"{process.run(['java', '--version']).splitlines()[0]}",
    }


def run_scenario(stage: Stage, name: str, scenario: Scenario, who: str, results: Results) -> None:
    """One run of each entry in turn, and then the next round, so that any drift touches all alike."""
    commit = subprocess.getoutput(f"git -C '{process.ROOT}' describe --always --dirty 2>/dev/null") or "?"
    entries = [entry for entry in scenario.entries
               if any(word in f"{entry.case} {entry.contender}" for word in who.split("|"))]
    measured = [Series(name, entry.case, entry.contender, str(entry.workload.scaled(stage.scale)), commit)
                for entry in entries]
    for _ in range(1 if scenario.repeats_itself else stage.repeats):
        for entry, series in zip(entries, measured):
            print(f"{name}  {entry.case + '  ' if entry.case else ''}{entry.contender}: ", end="", flush=True)
            with Trial(stage, entry.workload.scaled(stage.scale)) as trial:
                samples = list(entry.measure(trial))
                if entry.delivers and (duplicates := trial.check_delivery()):
                    samples[-1] |= {"duplicates": duplicates}
            series.samples += samples
            results.store(series)
            print("; ".join(f"{number(value)} {METRICS[metric]}" for metric, value in samples[-1].items()))


def main() -> None:
    options = parse_options()
    FOLDER.mkdir(parents=True, exist_ok=True)
    results = Results(FOLDER / "results.json")
    scenarios = catalogue(results)
    chosen = choose(options.only, scenarios, results, options.scale)
    with Stage(options.scale, options.load_seconds) as stage:
        results.machine = describe_machine(stage)
        warm_up_broker(stage)
        for name in chosen:
            began = time.monotonic()
            stage.repeats = options.repeats or scenarios[name].repeats
            run_scenario(stage, name, scenarios[name], options.who, results)
            report.write(results, FOLDER)
            print(f"{name} took {time.monotonic() - began:.0f} s\n", flush=True)
    print(*(report.scenario_section(results, name) for name in chosen if results.of(name)),
          report.targets_section(results, chosen), f"Results, tables and chart: {FOLDER}", sep="\n")


if __name__ == "__main__":
    main()
