"""Running the command line, and measuring what it took."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    anonymous_gib: float  # at its peak; mapped files do not count, since the system can drop them
    printed: dict


def measure(*arguments) -> Cost:
    """Run `planogram ARGUMENTS --json`."""
    command = [sys.executable, "-m", "planogram", *map(str, arguments), "--json"]
    with tempfile.TemporaryFile() as output:
        began, peak_kib = time.perf_counter(), 0
        process = subprocess.Popen(command, stdout=output)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak_kib = max([peak_kib, *map(int, status.partition("RssAnon:")[2].split()[:1])])
            time.sleep(0.05)
        seconds, (_, code, usage) = time.perf_counter() - began, ended
        process.returncode = os.waitstatus_to_exitcode(code)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return Cost(seconds, usage.ru_utime + usage.ru_stime, peak_kib / 2**20, json.load(output))
