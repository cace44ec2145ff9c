"""Fuzz the parsers: any bytes give a value or a `LashError`, in bounded time and memory.

Usage: python -m tests.fuzz.run [--seconds N] [TARGET...]
       python -m tests.fuzz.run --again FILE TARGET, to run an input that has failed.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from random import Random

from tests.fuzz.mutate import mutate

LIMITS = ["-timeout=10", "-rss_limit_mb=1024", "-max_len=65536", "-len_control=0"]


def fuzz(name, seconds, folder):
    """libFuzzer ends the process, so each target has one of its own."""
    import atheris

    with atheris.instrument_imports(include=["lash_py", "lash_drivers.files"]):
        from lash_py import LashError
        from tests.fuzz.targets import TARGETS

    target, corpus = TARGETS[name], folder / "corpus"
    corpus.mkdir()
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)

    def run(data):
        with suppress(LashError):
            target.run(data)

    def mutator(data, most, seed):
        random = Random(seed)
        return (atheris.Mutate(data, most) if random.random() < 0.2 else mutate(data, random))[
            :most
        ]

    flags = [f"-max_total_time={seconds}", f"-artifact_prefix={folder}/", *LIMITS]
    atheris.Setup([name, str(corpus), *flags], run, custom_mutator=mutator)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--again", type=Path)
    parser.add_argument("--in-folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.in_folder:
        return fuzz(options.targets[0], options.seconds, options.in_folder)

    from tests.fuzz.targets import TARGETS

    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)}; there are {', '.join(TARGETS)}")
    failures = 0
    for name in options.targets or TARGETS:
        if options.again:
            TARGETS[name].run(options.again.read_bytes())
        else:
            failures += not supervise(name, options.seconds)
    return int(failures > 0)


def supervise(name, seconds):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", __spec__.name, name, f"--seconds={seconds}"]
        done = subprocess.run(
            [*command, "--in-folder", folder], capture_output=True, text=True, errors="replace"
        )
        ending = re.search(r"#(\d+)\s+DONE\s+cov: (\d+).* rss: (\d+)Mb", done.stderr)
        if ending and not done.returncode:
            runs, edges, memory = map(int, ending.groups())
            print(f"{name}: {runs:,} inputs, {edges:,} edges, {memory} MB", flush=True)
            return True
        print(f"{name} FAILED\n{done.stdout[-3000:] or done.stderr[-3000:]}")
        for artifact in filter(Path.is_file, Path(folder).iterdir()):
            with tempfile.NamedTemporaryFile(prefix=f"fuzz-{name}-", delete=False) as kept:
                kept.write(artifact.read_bytes())
            print(f"Run it again with: python -m {__spec__.name} --again {kept.name} {name}")
        return False


if __name__ == "__main__":
    sys.exit(main())
