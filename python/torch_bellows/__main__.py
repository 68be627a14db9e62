"""`python -m torch_bellows run script.py` and `python -m torch_bellows info`."""

import argparse
import os
import platform
import sys
from pathlib import Path

import torch

import torch_bellows
from torch_bellows import _C, _build_info, _pjrt, _startup
from torch_bellows._report.explain import REPORT_AT_EXIT
from torch_bellows._report.printable import printable

_FEATURES = ("avx", "fma", "f16c", "amx", "asimd", "sve", "bf16")


def _processor() -> dict[str, str]:
    try:
        rows = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        rows = []
    fields = {key.strip(): value.strip() for key, _, value in (row.partition(":") for row in rows)}
    flags = fields.get("flags", fields.get("Features", "")).split()
    return {
        "CPU": f"{fields.get('model name', platform.machine())}, {torch.get_num_threads()} threads",
        "CPU features": " ".join(flag for flag in flags if flag.startswith(_FEATURES)) or "none",
    }


def _cache() -> str:
    folder = os.fsdecode(_C.cache_dir())
    if not folder:
        return "off"
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    sizes = [path.stat().st_size for path in paths if path.is_file()]
    return f"{folder} ({len(sizes):,} files, {sum(sizes) / 1e6:.1f} MB)"


def _info() -> None:
    rows = {
        "Bellows": f"{torch_bellows.__version__} in {Path(__file__).parent}",
        "PyTorch": f"{torch.__version__} (Bellows was built for {_build_info.TORCH_VERSION})",
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **_processor(),
        "Generated code": _C.instruction_set(),
        "Back end": f"pjrt, with {_startup.plugin()}" if _C.uses_pjrt() else "cpu",
        "Sizes": "symbolic" if _C.sizes_are_symbolic() else "int",
        "PJRT plugins": ", ".join(map(str, _pjrt.installed_plugins())) or "none",
        "Cache": _cache(),
    }
    for name, value in rows.items():
        print(f"{name:16}{printable(value)}")


def _run(script: Path, arguments: list[str], page: Path | None) -> None:
    # This process has already read the settings and named the device. In a new one, the script
    # decides both, as it does when it runs alone.
    os.environ[REPORT_AT_EXIT] = str(page.resolve()) if page else ""
    os.execv(sys.executable, [sys.executable, "--", str(script), *arguments])


def _main() -> None:
    parser = argparse.ArgumentParser(prog="python -m torch_bellows")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="print versions, CPU features, plugins and the cache")
    run = commands.add_parser("run", help="run a script, then say where it lost time and why")
    run.add_argument("--html", type=Path, metavar="FILE", help="also write the report as a page")
    run.add_argument("script", type=Path)
    rest = run.add_argument("arguments", nargs=argparse.REMAINDER, help="passed to the script")
    rest.required = False
    options = parser.parse_args()
    if options.command == "info":
        _info()
    elif not options.script.is_file():
        run.error(printable(f"{options.script} is not a file"))
    elif options.html and (options.html.is_dir() or not options.html.parent.is_dir()):
        run.error(printable(f"--html needs a file in a folder that exists, not {options.html}"))
    else:
        _run(options.script, options.arguments, options.html)


if __name__ == "__main__":
    _main()
