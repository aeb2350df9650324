"""Time every feature beside its peer, one after another, and print the docs' tables.

python -m benchmarks [NAME ...]
"""

import subprocess
import sys

TIMINGS = {
    "logs": "import and inspect",
    "features": "from a file to training arrays",
    "pipeline": "reading, features, training and predicting",
    "ranking_metrics": "ranking metrics",
    "prm_speed": "network training",
    "layout_regret": "layout training",
    "layout_estimators": "layout estimators",
    "serving": "HTTP and in-process decisions",
    "scale": "the commands, as a log outgrows memory",
}


def main() -> None:
    names = sys.argv[1:] or list(TIMINGS)
    if unknown := set(names) - set(TIMINGS):
        sys.exit(f"Unknown {', '.join(unknown)}. Choose from: {', '.join(TIMINGS)}.")
    for name in names:
        print(f"## {name}: {TIMINGS[name]}\n", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)


if __name__ == "__main__":
    main()
