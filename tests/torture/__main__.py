"""Brings random faults on relays under load, and judges what reaches Kafka."""

from __future__ import annotations

import argparse
import random
import shutil
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from rig.judge import Verdict
from rig.relay import BUILD
from rig.wait import wait_for
from torture.faults import Tormentor, Weather, tormentors
from torture.memory import Memory
from torture.site import Site

FOLDER = BUILD / "torture"
PROGRESS_S = 30
# A hold ends within a minute of its cause.
SILENCE_S = 75


def parse_options() -> argparse.Namespace:
    def count(text: str) -> int:
        if (value := int(text)) < 1:
            raise ValueError
        return value

    parser = argparse.ArgumentParser(prog="make torture", description=__doc__)
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000))
    parser.add_argument("--duration", type=count, default=60, help="seconds of faults")
    parser.add_argument("--source", choices=["poll", "wal"], default="poll")
    parser.add_argument("--after-publish", choices=["mark", "delete", "keep"], default="mark")
    parser.add_argument("--rate", type=count, default=20_000, help="events a second to aim for")
    parser.add_argument("--faults", type=count, default=1, help="go on until there have been this many")
    parser.add_argument("--events", type=count, default=1, help="likewise")
    options = parser.parse_args()
    if (options.source, options.after_publish) == ("poll", "keep"):
        parser.error("AFTER_PUBLISH=keep needs SOURCE=wal")
    return options


def torment(site: Site, crew: list[Tormentor], weather: Weather, memory: Memory,
            options: argparse.Namespace) -> None:
    began = told = moved = time.monotonic()
    with site.application(options.seed), ThreadPoolExecutor(len(crew)) as pool:
        running = [pool.submit(tormentor.run) for tormentor in crew]
        try:
            while not any(each.done() for each in running):
                time.sleep(0.2)
                before = site.arrived
                site.follow()
                now, faults = time.monotonic(), sum(len(tormentor.done) for tormentor in crew)
                memory.sample(now - began)
                moved = now if site.arrived > before else moved
                if now - moved > SILENCE_S:
                    raise TimeoutError(f"no event has arrived for {SILENCE_S} s")
                if now - told >= PROGRESS_S:
                    told = now
                    print(f"{now - began:5.0f} s: {faults:,} faults, {site.committed:,} events committed, "
                          f"{site.arrived:,} arrived", flush=True)
                if (now - began >= options.duration and faults >= options.faults
                        and site.arrived >= options.events):
                    break
        finally:
            weather.over.set()
        for each in running:
            each.result()
    print(f"The faults ended after {time.monotonic() - began:.0f} s, with {site.arrived:,} events in Kafka.")


def judge(site: Site) -> Verdict:
    """Waits for as long as events keep coming."""
    def arrived() -> int:
        return sum(oracle.poll() for oracle in site.oracles)

    site.postgres.start()
    site.instances[0].relay.ctl("retry")
    committed = sum(oracle.committed() for oracle in site.oracles)
    with suppress(TimeoutError):
        while (seen := arrived()) < committed:
            wait_for(lambda: arrived() > seen, "more events", SILENCE_S)
    verdicts = [vars(oracle.verdict()) for oracle in site.oracles]
    return Verdict(**{name: sum((each[name] for each in verdicts), start)
                      for name, start in vars(Verdict()).items()})


def keep_evidence(site: Site, crew: list[Tormentor]) -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    logs = {"postgres": site.postgres.log,
            **{f"broker{broker}": site.kafka.log(broker) for broker in site.kafka.brokers},
            **{f"relay{number}": each.relay.log_file for number, each in enumerate(site.instances, 1)}}
    for name, log in logs.items():
        shutil.copyfile(log, FOLDER / f"{name}.log")
    faults = sorted((at, tormentor.name, kind) for tormentor in crew for at, kind in tormentor.done)
    (FOLDER / "faults.log").write_text("".join(
        f"{time.strftime('%T', time.gmtime(at))}.{int(at % 1 * 1000):03} [{name}] {kind}\n"
        for at, name, kind in faults))


def report(crew: list[Tormentor], verdict: Verdict, memory: Memory) -> None:
    kinds = Counter(kind for tormentor in crew for _, kind in tormentor.done)
    totals = {"faults": kinds.total(), "events": verdict.committed, "lost": verdict.lost,
              "invented": verdict.invented, "out of order": verdict.out_of_order,
              "duplicates": verdict.duplicates}
    for counts in (dict(sorted(kinds.items())), totals):
        print("", *(f"{count:>11,}  {name}" for name, count in counts.items()), sep="\n")
    print(*verdict.examples, "", "Resident memory in MB, median (highest); relay 1 is never restarted:",
          *memory.table(), sep="\n")


def main() -> None:
    options = parse_options()
    print(f"make torture SEED={options.seed} DURATION={options.duration} SOURCE={options.source} "
          f"AFTER_PUBLISH={options.after_publish} RATE={options.rate}; logs go to {FOLDER}", flush=True)
    # The proxies share the interpreter with the judge.
    sys.setswitchinterval(0.001)
    with Site(options.rate, source=options.source, after_publish=options.after_publish) as site:
        weather = Weather(site)
        crew = tormentors(site, options.seed, weather)
        memory = Memory([instance.relay for instance in site.instances])
        try:
            torment(site, crew, weather, memory, options)
            verdict = judge(site)
            report(crew, verdict, memory)
            if verdict.ok and options.after_publish != "keep":
                site.database.wait_until_settled()
            for instance in site.instances:
                instance.relay.stop()
        finally:
            keep_evidence(site, crew)
    if not verdict.ok or memory.grows():
        sys.exit("FAILED: " + ("the first relay's memory grows" if verdict.ok else "a promise was broken"))
    print("Passed.")


if __name__ == "__main__":
    main()
