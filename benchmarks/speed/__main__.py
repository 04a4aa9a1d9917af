"""detcli beside its peers and its last release: `make bench`, or `python benchmarks/speed [ROW...]`.

docs/performance.md describes the rows and the method.
"""

import os
import sys
from functools import partial

import peers  # first: it turns the peers' telemetry and threads off

# isort: split
import around
import calls
import commands
import features
import released
import table
import workloads

import detcli
from detcli.native import describe_engine

ROWS = {
    "1": calls.int8_heads,
    "2": calls.int8_heads_low_threshold,
    "3": partial(calls.rescored, "Soft-NMS, Gaussian", "soft", 10),
    "4": partial(calls.rescored, "Matrix NMS, Gaussian", "matrix", 30),
    "5": partial(calls.rescored, "Weighted NMS", "weighted", 10),
    "6": calls.masks,
    "7": calls.run_lengths,
    "8": calls.rotated,
    "9": calls.ssd_float32,
    "10": commands.formats,
    "growth": calls.growth,
    "ssd": calls.ssd,
    "yolo": calls.decoded_yolo,
    "hard": calls.hard_cases,
    "nms": calls.many_boxes,
    "correlation": calls.correlation,
    "batch": commands.batch,
    "inputs": commands.inputs,
    "start-up": commands.start_up,
    "pictures": commands.pictures,
    "drawing": around.drawing,
    "results": around.results,
    "eval": around.evaluation,
    "dumps": around.dumps,
    "tiles": around.tiles,
    "view": calls.transposed_view,
    "float": calls.float32_heads,
    "features": features.every_command,
    "memory": around.memory,
}


def main(names):
    if unknown := set(names) - set(ROWS):
        sys.exit(f"There is no row {min(unknown)}. The rows are: {' '.join(ROWS)}")
    tensors = "the real cases" if workloads.CASES.is_dir() else "the samples"
    print(f"detcli {detcli.__version__}, {describe_engine()}, on {tensors}\n")
    measured = {name: [] for name in names}
    cores = os.sched_getaffinity(0)
    for name, lines in measured.items():
        released.use_cores(cores if ROWS[name] in vars(commands).values() else {max(cores)})
        try:
            for line in ROWS[name]():
                print(f"{name}. {line.details()}", flush=True)
                lines.append(line)
        except workloads.MissingCaseError as error:
            print(f"{name}. Skipped: it {error}.\n")
    print(table.markdown(measured, peers.SCRIPT))


if __name__ == "__main__":
    main(sys.argv[1:] or list(ROWS))
