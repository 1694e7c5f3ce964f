"""Print every measurement as rows of Markdown tables. Usage: python -m benchmarks [--quick] [NAME...]"""

import argparse
import os
import subprocess
import sys

SKILL = ("skill:rain", "skill:guided", "skill:cloud_tops")
SPEED = (
    "networks:structure_search", "networks:cloud_epoch", "networks:time_to_error", "closed_form:rbf_table",
    "forests:forest", "forests:elimination", "files:feature_table", "files:orbit",
)  # fmt: skip
WHOLE_RUNS = ("commands:rain_project", "commands:latency", "commands:cloud_project", "gauges:gauge_file")
ON_REQUEST = ("commands:ten_times", "commands:twenty_sites", "gauges:unit_changes")


def in_own_process(target: str, *arguments: object) -> bool:
    """So that nothing is compiled already."""
    module, function = target.split(":")
    return not subprocess.call(
        [sys.executable, "-c", f"from benchmarks import {module}; {module}.{function}{arguments}"]
    )


def main() -> None:
    names = {each.partition(":")[2]: each for each in (*SKILL, *SPEED, *WHOLE_RUNS, *ON_REQUEST)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(names)}")
    parser.add_argument("--quick", action="store_true", help="a tenth of the size, and one site of each region")
    parser.add_argument("--full", action="store_true", help="leave out the tenth of the size")
    parser.add_argument("--validation", action="store_true", help="score skill within the training data")
    options = parser.parse_args()
    for name in set(options.names) - set(names):
        parser.error(f"there is no {name}; choose from {', '.join(names)}")
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they can slow NumPy, and so the peers
        os.environ.pop(name, None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # as installed, a package is compiled once
    os.environ["KERAS_BACKEND"] = "jax"
    shares, succeeded = [1.0] * (not options.quick) + [0.1] * (not options.full), []
    for target in [names[name] for name in options.names] or [*SKILL, *SPEED, *WHOLE_RUNS]:
        if target in SKILL:
            succeeded.append(in_own_process(target, options.quick, options.validation))
        else:
            sizes = [()] if target in ON_REQUEST else [(share,) for share in shares]
            succeeded += [in_own_process(target, *size) for size in sizes]
    sys.exit(not all(succeeded))


if __name__ == "__main__":
    main()
