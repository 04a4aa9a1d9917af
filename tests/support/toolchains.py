"""Ways to build and run the folder that `embed` writes: on this machine, or for a board under qemu."""

import shlex
import shutil
import subprocess
from dataclasses import dataclass, replace

from tests.support import ROOT

PROGRAMS = ROOT / "tests" / "embed" / "programs"
WARNINGS = "-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wdouble-promotion -Werror"


def shell(command, folder, status=0):
    """Run a command line in a folder, check its exit status and return all that it printed."""
    done = subprocess.run(
        shlex.split(command), cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=600, encoding="utf-8"
    )
    assert done.returncode == status, f"{command}: exit status {done.returncode}\n{done.stdout}{done.stderr[:6000]}"
    return done.stdout + done.stderr


@dataclass(frozen=True)
class Toolchain:
    """`cc` compiles the C++ too. It links no C++ runtime, so a program that needs one fails."""

    cc: str
    flags: str
    link: str = ""
    emulator: str = ""

    def plus(self, flags):
        return replace(self, flags=f"{self.flags} {flags}")

    def compile(self, folder, name="detector"):
        command = f"{self.cc} -std=gnu++17 -fno-exceptions {WARNINGS} {self.flags} -c {name}.cpp"
        shell(f"ccache {command}" if shutil.which("ccache") else command, folder)

    def build(self, folder, *sources):
        """Link C sources and compiled detectors into `program`."""
        listed = shlex.join(map(str, sources))
        shell(f"{self.cc} -std=c99 {WARNINGS} {self.flags} -I. {listed} {self.link} -lm -o program", folder)

    def run(self, folder, status=0):
        return shell(f"{self.emulator} ./program", folder, status)

    def self_test(self, folder):
        self.build(folder, "selftest.c", "detector.o")
        printed = self.run(folder)
        assert printed.startswith("passed: "), printed
        return printed.strip()


QUICK = Toolchain("gcc", "-O0")
SANITIZED = Toolchain("gcc", "-Og -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all")
CORTEX_M7 = Toolchain(
    "arm-none-eabi-gcc",
    "-Os -mcpu=cortex-m7 -mfpu=fpv5-d16 -mfloat-abi=hard",
    f"{shlex.quote(str(PROGRAMS / 'cortex_m7.c'))} --specs=rdimon.specs -Wl,--section-start=.vectors=0",
    "qemu-system-arm -M mps2-an500 -nographic -semihosting -kernel",
)
BOARDS = {
    "cortex-m7": CORTEX_M7,
    "arm": Toolchain("arm-linux-gnueabihf-gcc", "-O2 -mfpu=neon-vfpv4", "-static", "qemu-arm"),
    "aarch64": Toolchain("aarch64-linux-gnu-gcc", "-O2", "-static", "qemu-aarch64"),
    "riscv64": Toolchain("riscv64-linux-gnu-gcc", "-O2", "-static", "qemu-riscv64"),
}
