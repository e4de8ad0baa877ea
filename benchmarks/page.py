"""Run the commands in docs/benchmarks.md, and put what each prints into the page below it.

    REFERENCE=folder DRAWN=folder python -m benchmarks.page --out bench

What a command printed is kept in `--out` and not computed again, so use a new folder after
changing jostle.
"""

import argparse
import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_MEASURED = re.compile(r"(```sh\n([^`]*)\n```\n\n<!-- measured -->\n).*?(<!-- end -->)", re.DOTALL)


def output_of(command: str, out: Path) -> str:
    kept = out / f"{hashlib.sha256(command.encode()).hexdigest()[:16]}.md"
    if not kept.exists():
        print(command, file=sys.stderr)
        settings = {
            "OUT": str(out.resolve()),
            "OMP_NUM_THREADS": "1",
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        }
        printed = subprocess.check_output(
            ["bash", "-euc", command], cwd=ROOT, env=os.environ | settings
        )
        kept.write_bytes(printed)
    return kept.read_text(encoding="utf-8").strip()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--page", default=ROOT / "docs" / "benchmarks.md", type=Path)
    parser.add_argument("--only", default="", help="run only the commands that hold this text")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    def filled(found: re.Match) -> str:
        if args.only not in found[2]:
            return found[0]
        return f"{found[1]}\n{output_of(found[2], args.out)}\n\n{found[3]}"

    page = _MEASURED.sub(filled, args.page.read_text(encoding="utf-8"))
    args.page.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
