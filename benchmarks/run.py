"""Time each operation beside its fastest peer. Run: python benchmarks/run.py [words in a case's name]

Each case gets a fresh process, so that its first call and its peak memory are its own. In that process both
sides are run, their results are checked equal, and each is given its best time over alternating repeats.
"""

import argparse
import json
import subprocess
import sys

import jax
import job_cases
import law_cases
import learning_cases
import study_cases
import table_cases
import trial_cases
import whole_jobs
from case import best_times, milliseconds, peak_megabytes, seconds

CASES = (
    whole_jobs.CASES
    | table_cases.CASES
    | job_cases.CASES
    | law_cases.CASES
    | learning_cases.CASES
    | trial_cases.CASES
    | study_cases.CASES
)


def measure(name):
    case = CASES[name]()
    jax.block_until_ready(jax.numpy.zeros(1))
    before = peak_megabytes()
    first, result = seconds(case.ours)
    memory = peak_megabytes() - before
    case.check(result, seconds(case.peer)[1])
    ours, peer = best_times(case)
    return {"peer_name": case.peer_name, "ours": ours, "peer": peer, "first": first, "memory": memory}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold all of these")
    parser.add_argument("--float32", action="store_true", help="run our side in float32; peers keep their own")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", not options.float32)
    if options.one:
        print(json.dumps(measure(options.one) | {"device": jax.devices()[0].device_kind}))
        return
    # This process starts no back end, which on a GPU would take the memory that the cases need.
    print("| Work | Peer | Peer, ms | jsiirv, ms | Ratio | First call, s | Peak memory, MB |")
    print("|---" * 7 + "|")
    device, failures = "no case matched", 0
    for name in CASES:
        if all(word in name for word in options.words):
            command = [sys.executable, __file__, "--one", name, *(["--float32"] if options.float32 else [])]
            child = subprocess.run(command, stdout=subprocess.PIPE)
            if child.returncode:
                print(f"| {name} | failed, as shown above |" + " |" * 5, flush=True)
                failures += 1
                continue
            row = json.loads(child.stdout)
            device, times = row["device"], f"{milliseconds(row['peer'])} | {milliseconds(row['ours'])}"
            ratio = f"{row['peer'] / row['ours']:.3g}x"
            print(
                f"| {name} | {row['peer_name']} | {times} | {ratio} | {row['first']:.1f} | {row['memory']:.0f} |",
                flush=True,
            )
    print(f"\njax {jax.__version__}, {'float32' if options.float32 else 'float64'}, {device}")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
