"""Time and memory on pk from q=500 to q=5,000, each in a process of its own."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor

import botorch_bed as bed
from botorch_bed.problems import pk


def measure(q: int) -> str:
    problem, began = pk(), time.process_time()
    result = bed.optimize_design(problem.model, problem.space, q, seed=0, progress=False)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"q={q}: {time.process_time() - began:.0f} CPU seconds, {megabytes:.0f} MB, {result.eig}"


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for line in pool.map(measure, (500, 5000)):
            print(line)
