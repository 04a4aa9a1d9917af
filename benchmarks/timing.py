"""Timing for the benchmarks. Contenders take turns, so that a slow spell of the machine falls on all of them."""

import time


def best_time(call, seconds):
    """Return the shortest of as many calls as fit in `seconds`, and of at least one."""
    best, end = float("inf"), time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        call()
        now = time.perf_counter()
        best = min(best, now - start)
        if now > end:
            return best


def take_turns(calls, rounds, seconds=0.0):
    """Return the best time of each call in a dict, over several rounds."""
    times = [{name: best_time(call, seconds) for name, call in calls.items()} for _ in range(rounds)]
    return {name: min(each[name] for each in times) for name in calls}


def time_frames(contenders, frames, rounds=3, seconds=0.3):
    """Return each contender's mean time a frame, taking each frame's best. `ready(frame)` gives the call to time.

    A contender walks through all the frames before it sees one again, as in use, so that neither the caches nor the
    branch predictor can learn a frame. One that needs over a second for them all does so only once.
    """
    best = {name: [float("inf")] * len(frames) for name in contenders}
    for turn in range(rounds):
        for name, ready in contenders.items():
            end = time.perf_counter() + seconds
            while time.perf_counter() < end and not (turn and sum(best[name]) > 1):
                best[name] = [
                    min(old, best_time(ready(frame), 0)) for old, frame in zip(best[name], frames, strict=True)
                ]
    return {name: sum(times) / len(times) for name, times in best.items()}


def show(seconds):
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} us"


def report(title, times, notes=None):
    """Print each time, and its ratio to detcli's."""
    print(f"\n{title}")
    for name, seconds in times.items():
        ratio = "" if name == "detcli" else f"{seconds / times['detcli']:.2f}x"
        print(f"  {name:<28}{show(seconds):>10}{ratio:>10}  {(notes or {}).get(name, '')}".rstrip(), flush=True)
