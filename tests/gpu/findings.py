"""What a stage found. Each finding is printed at once, and under run.py also saved for its table."""

import json
import os

VARIABLE = "VDIAG_GPU_FINDINGS"


def save(finding: dict[str, object]) -> None:
    if path := os.environ.get(VARIABLE):
        with open(path, "a") as file:
            print(json.dumps(finding), file=file)


def check(title: str, problems: list[str]) -> bool:
    """Returns whether it passed."""
    print("\n    ".join([f"{'FAILED' if problems else 'ok':<8}{title}", *problems[:5]]), flush=True)
    save({"check": title, "problems": problems})
    return not problems


def figure(title: str, value: str) -> None:
    print(f"{'':<8}{title}: {value}", flush=True)
    save({"figure": title, "value": value})
