"""Install the committed tree as users can, and run it outside the checkout: `make test-install`.

python tests/installs.py [wheel] [sdist] [git] [no-compiler]
python tests/installs.py here     checks the detcli that this Python has already, as cibuildwheel does
"""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WAYS = ["wheel", "sdist", "git", "no-compiler"]
NO_COMPILER = os.environ | {"CC": "/missing", "CXX": "/missing"}


def use(programs, folder, engine):
    """Do the main job with nothing else on the PATH, and write the C. Return the results and the C."""

    def detcli(*arguments):
        alone = os.environ | {"PATH": str(programs)}
        return subprocess.check_output([programs / "detcli", *arguments], cwd=folder, env=alone, text=True)

    version = detcli("--version")
    assert f"{engine} engine" in version, version
    detcli("samples", "samples")
    detcli("schema")
    detcli("postprocess", "--config", "samples/configs/ssd_fast.yaml", "--output", "out")
    assert (folder / "out/index.html").is_file()
    results = (folder / "out/detections.jsonl").read_bytes()
    assert json.loads(results.splitlines()[0])["detections"][0]["label"] == "person"
    detcli("embed", "--config", "samples/configs/ssd_regular.yaml", "--output", "board")
    print(f"ran {version}")
    return results, (folder / "board/detector.cpp").read_bytes()


def install_and_use(way, folder):
    home, clone = folder / way, folder / "clone"
    venv.create(home, with_pip=True)
    pip = [home / "bin/pip", "install", "-q", "--no-cache-dir"]
    if way == "no-compiler":
        for_others = subprocess.run([*pip, clone], env=NO_COMPILER | {"CIBUILDWHEEL": "1"}, capture_output=True)
        assert for_others.returncode, "a wheel for others was built without the native engine"
        source = clone
    elif way == "git":
        source = f"git+{clone.as_uri()}"
    else:
        subprocess.run([sys.executable, "-m", "build", "-q", f"--{way}", "--outdir", home / "dist", clone], check=True)
        [source] = (home / "dist").iterdir()
    subprocess.run([*pip, source], check=True, env=NO_COMPILER if way in ("wheel", "no-compiler") else None)
    made = use(home / "bin", home, "numpy" if way == "no-compiler" else "native")
    build = "cmake -S board -B built && cmake --build built && built/selftest"
    subprocess.run(build, shell=True, cwd=home, check=True, stdout=subprocess.DEVNULL)
    return made


def main(ways):
    with tempfile.TemporaryDirectory() as scratch:
        if ways == ["here"]:
            use(Path(sysconfig.get_path("scripts")), Path(scratch), "native")
            return
        assert set(ways) <= set(WAYS), __doc__
        subprocess.run(["git", "clone", "-q", ROOT, Path(scratch, "clone")], check=True)
        assert len({install_and_use(way, Path(scratch)) for way in ways}) == 1, "the installs give different results"


if __name__ == "__main__":
    main(sys.argv[1:] or WAYS)
