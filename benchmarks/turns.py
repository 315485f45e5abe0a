"""Compile many jobs at once on all cores, then time them one by one while the machine is quiet."""

import multiprocessing
import traceback

from peers import THREADS


def _work(jobs, next_job, all_ready, turn, report):
    def attempt(name, step):
        try:
            return step()
        except Exception:
            print(f"{name} failed:\n{traceback.format_exc()}", flush=True)

    jobs, ready = list(jobs().items()), []
    while True:
        with next_job.get_lock():
            number, next_job.value = next_job.value, next_job.value + 1
        if number >= len(jobs):
            break
        name, job = jobs[number]
        ready.append((number, name, attempt(name, job)))
    all_ready.wait()
    with turn:
        for number, name, timing in ready:
            cells = (timing and attempt(name, timing)) or "failed"
            print(f"| {name} | {cells} |", flush=True)
            report.put((number, name, cells))
    # A process that ends takes a core and the card for a moment.
    all_ready.wait()


def in_turns(jobs):
    """Each job's cells, by name. `jobs()` maps names to functions that compile, and return one that times."""
    context = multiprocessing.get_context("spawn")
    report, count = context.Queue(), min(THREADS, len(jobs()))
    shared = jobs, context.Value("i", 0), context.Barrier(count), context.Lock(), report
    workers = [context.Process(target=_work, args=shared, daemon=True) for _ in range(count)]
    for worker in workers:
        worker.start()
    rows = sorted(report.get() for _ in jobs())
    for worker in workers:
        worker.join()
    return {name: cells for _, name, cells in rows}
