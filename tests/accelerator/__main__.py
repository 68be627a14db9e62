"""Checks Bellows on an NVIDIA GPU, and races eager CUDA and Inductor there.

It needs the wheel, a CUDA plugin and the folder `tests`, and no network. Each part ends within
eight minutes, and writes PART.json.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.accelerator.workloads import WORKLOADS
from tests.support import ROOT, environment

PARTS = ("cases", "conformance", *WORKLOADS)
ENGINES = ("eager", "bellows", "inductor")
PART_SECONDS = 450
WORKERS = min(len(os.sched_getaffinity(0)), 8)
STEADY_COUNTERS = ("compiles", "forced_sizes", "fallbacks")
# Engines round bfloat16 in different places, and training carries that on.
LOSS_TOLERANCE = 0.01
WANTED_SPEEDUPS = {False: 1.3, True: 1.5}


class Part:
    """Runs jobs until its time is up. Bellows and CUDA cannot both train in one process."""

    def __init__(self, options, scratch):
        self.options = options
        self.scratch = Path(scratch)
        self.start = time.monotonic()

    def run(self, job, *arguments, **settings):
        """The job's result, or its "error"."""
        output = Path(tempfile.mkdtemp(dir=self.scratch), "result.json")
        settings |= {
            "BELLOWS_BACKEND": "pjrt",
            "_BELLOWS_HARDWARE": "CPU" if self.options.rehearse else "CUDA",
            "BELLOWS_CACHE_DIR": str(self.scratch / "bellows"),
            "TORCHINDUCTOR_CACHE_DIR": str(self.scratch / "inductor"),
        }
        process = subprocess.Popen(
            [sys.executable, "-m", "tests.accelerator.jobs", output, job, json.dumps(arguments)],
            env=environment(**settings),
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        try:
            printed, _ = process.communicate(timeout=self.start + PART_SECONDS - time.monotonic())
        except subprocess.TimeoutExpired:
            return {"error": f"the part's {PART_SECONDS} seconds were up"}
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        if process.returncode != 0:
            return {"error": f"exit status {process.returncode}\n{printed[-3000:]}".strip()}
        return json.loads(output.read_text())

    def cases(self):
        def run_share(share):
            return self.run("cases", share, WORKERS, BELLOWS_CHECK="1")

        with ThreadPoolExecutor(WORKERS) as pool:
            return combined(list(pool.map(run_share, range(WORKERS))))

    def conformance(self):
        return combined([self.run("conformance", WORKERS, BELLOWS_CHECK="1")])

    def race(self, workload):
        # Inductor comes last, so that a long compile of its own costs only its figures.
        runs = {
            engine: self.run("train", workload, engine, self.options.rehearse)
            for engine in ENGINES
            if engine != "inductor" or not self.options.no_inductor
        }
        finished = {engine: run for engine, run in runs.items() if "error" not in run}
        failures = {name: runs[name]["error"] for name in ENGINES[:2] if name not in finished}
        if failures:
            return {"failures": failures, "engines": runs}
        ours = runs["bellows"]
        pairs = zip(ours["losses"], runs["eager"]["losses"], strict=True)
        if not all(abs(loss - eager) <= LOSS_TOLERANCE * abs(eager) for loss, eager in pairs):
            failures["losses"] = f"they are not within {LOSS_TOLERANCE:.0%} of eager's"
        for name in STEADY_COUNTERS:
            if ours["counters"][name]:
                failures[name] = f"{ours['counters'][name]} after the warm-up"
        peers = (engine for engine in finished if engine != "bellows")
        return {
            "speedup_over": {name: runs[name]["step_ms"] / ours["step_ms"] for name in peers},
            "wanted_over_eager": WANTED_SPEEDUPS[WORKLOADS[workload].has_changing_sizes],
            "failures": failures,
            "engines": runs,
        }


def combined(results):
    failures = {}
    for number, result in enumerate(results):
        failures |= {f"job {number}": result["error"]} if "error" in result else result["failures"]
    return {
        "checked": sum(result.get("checked", 0) for result in results),
        "skipped": [name for result in results for name in result.get("skipped", [])],
        "failures": failures,
    }


def summary(result):
    words = [f"failed: {', '.join(result['failures'])}" if result["failures"] else "passed"]
    if "checked" in result:
        words.append(f"{result['checked']} checks")
    words += [f"{ratio:.2f}x {name}" for name, ratio in result.get("speedup_over", {}).items()]
    if "error" in result.get("engines", {}).get("inductor", {}):
        words.append("inductor did not finish")
    return "; ".join([*words, f"{result['seconds']:.0f} s"])


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.accelerator", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"all by default: {', '.join(PARTS)}")
    add("--rehearse", action="store_true", help="use the CPU plugin, and small workloads")
    add("--no-inductor", action="store_true", help="race only eager PyTorch")
    add("--output", type=Path, default=Path("build/accelerator"), help="the folder for the JSON")
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}. The parts are: {', '.join(PARTS)}")

    has_failed = False
    for name in options.parts or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            part = Part(options, scratch)
            machine = part.run("describe")
            if "error" in machine:
                sys.exit(f"The device does not start: {machine['error']}")
            result = part.race(name) if name in WORKLOADS else getattr(part, name)()
        seconds = time.monotonic() - part.start
        result = {"machine": machine, "is_rehearsal": options.rehearse, "seconds": seconds} | result
        options.output.mkdir(parents=True, exist_ok=True)
        (options.output / f"{name}.json").write_text(json.dumps(result, indent=2) + "\n")
        print(f"{name:12} {summary(result)}", flush=True)
        has_failed |= bool(result["failures"])
    return 1 if has_failed else 0


if __name__ == "__main__":
    sys.exit(main())
