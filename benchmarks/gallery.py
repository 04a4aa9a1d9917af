"""What the gallery costs: opening a large one in each browser, and the clean photos' share of a run.

    python -m benchmarks.gallery [--frames 100000] [open] [copies]

The exit status is 1 if a browser needs over two seconds until every count is there, or if copying the photos makes a
run more than a fifth longer. Processor time is shown too, as a busy machine stretches the time on the clock.
"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from PIL import Image

from detcli import Detections
from detcli.config.values import Size
from detcli.drawing.gallery.contents import Contents, Scene
from detcli.drawing.gallery.writing import write_gallery

from tests.support import SAMPLES, browsers, call

MOST_SECONDS, MOST_ADDED = 2.0, 0.2
DETECTIONS, CLASSES, CLASSES_IN_A_FRAME = 100, 80, 12  # as SSD on COCO gives at a threshold of 0.05
COPIED_FRAMES, ROUNDS = 100, 5
# The first cards are drawn, and the tabs have their counts.
OPEN = "document.querySelector('.thumb canvas') && !document.getElementById('views').textContent.includes('…')"
SLIDE = """(() => {
    const [slider, start] = [document.getElementById("score"), performance.now()];
    for (let step = 1; step <= 10; step++) {
        Object.assign(slider, { value: step / 20 }).dispatchEvent(new Event("input"));
    }
    return (performance.now() - start) / 10;
})()"""


def scenes(count):
    random = np.random.default_rng(0)
    for index in range(count):
        corners = random.random((DETECTIONS, 2), np.float32) * 300
        found = Detections(
            xyxy=np.hstack([corners, corners * 1.2 + 20]),
            scores=random.random(DETECTIONS, np.float32) ** 3,
            class_ids=random.choice(random.integers(0, CLASSES, CLASSES_IN_A_FRAME), DETECTIONS),
            anchors=np.arange(DETECTIONS),
        )
        yield Scene(id=f"{index:012}", size=Size(640, 480), photo="photo.jpg", sets=[found])


def processor_seconds(browser):
    """Return the processor time of the browser's processes, without the driver's."""
    processes = psutil.Process(browser.driver.service.process.pid).children(recursive=True)
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def time_opening(folder, frames):
    shutil.copyfile(SAMPLES / "photos/rocket.jpg", folder / "photo.jpg")
    write_gallery(str(folder), Contents(subject="run", threshold=0.3, frames=scenes(frames), names={}, failed=()))
    print(f"Opening {frames:,} frames of {DETECTIONS} detections, best of {ROUNDS}")
    within = True
    for name in browsers.PROGRAMS:
        browser, rounds = browsers.Browser(name), []
        try:
            for _ in range(ROUNDS):
                browser.driver.get("about:blank")
                before = processor_seconds(browser)
                first = browser.open(folder).js("performance.now()") / 1000
                browser.wait(OPEN)
                whole = browser.js("performance.now()") / 1000
                rounds.append((first, whole, processor_seconds(browser) - before, browser.js(SLIDE)))
        finally:
            browser.quit()
        first, whole, used, slide = np.min(rounds, axis=0)
        print(
            f"  {name:<9} first cards {first:.2f} s, all counts {whole:.2f} s ({used:.2f} s of processor time); "
            f"a step of the slider {slide:.0f} ms"
        )
        within &= whole <= MOST_SECONDS
    return within


def time_copies(folder):
    for index in range(COPIED_FRAMES):
        for name in ("boxes", "scores"):
            shutil.copyfile(SAMPLES / f"ssd/coffee.{name}.npy", folder / f"{index}.{name}.npy")
    print(f"A run of {COPIED_FRAMES} frames with pictures, processor time a frame, best of {ROUNDS}")
    added = {}
    for kind in ("jpg", "png", "tif"):  # a TIFF cannot be copied, and is encoded again
        (photos := folder / kind).mkdir()
        Image.open(SAMPLES / "photos/coffee.png").save(first := photos / f"0.{kind}")
        for index in range(1, COPIED_FRAMES):
            shutil.copyfile(first, photos / f"{index}.{kind}")

        def run(photos=photos):
            shutil.rmtree(folder / "out", ignore_errors=True)
            start = time.process_time()
            call("postprocess", folder / "*.npy", "-c", "ssd-mobilenet-v1", "--images", photos, "-o", folder / "out")
            return (time.process_time() - start) / COPIED_FRAMES

        def run_without_copies(run=run):
            with patch("detcli.batch.worker.write_copy", lambda *_: None):
                return run()

        without, copied = np.min([(run_without_copies(), run()) for _ in range(ROUNDS)], axis=0)
        added[kind] = copied / without - 1
        print(f"  {kind}  {without * 1000:.2f} ms without the copies, {copied * 1000:.2f} ms with: {added[kind]:+.0%}")
    return max(added["jpg"], added["png"]) <= MOST_ADDED


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100_000)
    parser.add_argument("parts", nargs="*", default=["open", "copies"])
    arguments = parser.parse_args()
    parts = {"open": lambda folder: time_opening(folder, arguments.frames), "copies": time_copies}
    with tempfile.TemporaryDirectory() as folder:
        return 0 if all([parts[part](Path(folder)) for part in arguments.parts]) else 1  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
