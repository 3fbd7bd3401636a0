"""Stop each kind of job at seeded moments, and check that nothing is lost.

After each fault, whatever is stored must open and earlier features must be intact. The same command
must then give what an undisturbed run gives. Half of the moments are times, and the others are the
instants before a file is opened for writing, renamed or removed. It needs Linux.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress
from importlib import import_module
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"  # Each run is a fork, which threads would not survive.

import cv2
import h5py
import numpy as np

from pathforge.cli.app import app
from pathforge.core.datasets.synthetic import draw_tissue, write_slide
from pathforge.core.encoder_base import EncoderBase, EncoderRecipe, Preprocessing
from pathforge.core.io.tables import write_table
from pathforge.inference.package import ModelPackage
from pathforge.slide_retrieval.index import SlideIndex
from pathforge.utils.registries import FEATURE_EXTRACTORS

SLIDES, DISK_MB, PATIENCE_S = 12, 48, 300
# Loaded once, so that the moments fall in the work and not in the imports.
PRELOADED = (
    *("lightning.pytorch", "torch._dynamo", "sklearn.cluster", "optuna", "matplotlib.figure"),
    *("pathforge.policy.optimization", "pathforge.training.lightning"),
)
TRAINING = {"mil": {"epochs": 3, "z_dim": 8}, "splits": {"folds": 2}}
# A command, and the settings of its earlier run, if any, and of the one that is disturbed.
JOBS = {
    "extraction": ("features run", None, {"benchmark_parameters": {"tile_px": [256, 128]}}),
    "training": ("benchmark run", TRAINING | {"benchmark_parameters": {"mil": "ABMIL"}}, TRAINING),
    "indexing": ("retrieval index", {"experiment": {"annotation_file": "half.csv"}}, {}),
    "optimisation": (
        "optimize run",
        None,
        {"splits": {"folds": 2}, "mil": {"epochs": 2}, "optimization": {"trials": 4}},
    ),
}
# The exit codes that each fault may give, beside 0, and what must then have been said.
ENDINGS = {
    "kill": ({-signal.SIGKILL}, ""),
    "interrupt": ({130}, "Interrupted"),
    "full-disk": ({1, 2}, "free some space"),
}


@FEATURE_EXTRACTORS.register("colours")
class Colours(EncoderBase):
    """So quick that most of a run is spent on its files."""

    recipe = EncoderRecipe(
        weights_digest="", preprocessing=Preprocessing(input_px=4), pooling="", dim=48
    )

    def encode(self, tiles, *, amp=False):
        return tiles.reshape(len(tiles), -1).astype(np.float32)


class Sandbox:
    """A project on a disk of its own, whose commands run in forks of this process."""

    def __init__(self, scratch):
        self.scratch, self.disk = scratch, scratch / "disk"
        self.project, self.log = self.disk / "project", scratch / "log.txt"
        (scratch / "slides").mkdir()
        rng = np.random.default_rng(0)
        rows = [{"slide": n, "patient": n, "category": n % 2} for n in range(SLIDES)]
        for row in rows:
            image = draw_tissue(rng, 768, has_lesion=row["category"])
            write_slide(scratch / "slides" / f"{row['slide']}.tiff", image, mpp=0.5)
        write_table(scratch / "all.csv", list(rows[0]), rows)
        write_table(scratch / "half.csv", list(rows[0]), rows[: SLIDES // 2])

    def run(self, command, settings, fault=None, at_event=None, after_s=None):
        """Return the exit code, the seconds taken and the number of file events."""
        self._configure(settings)
        if (pid := os.fork()) == 0:
            code = 99
            try:
                code = self._as_child(command, fault, at_event, after_s)
            except BaseException:
                traceback.print_exc()
            finally:
                sys.stdout.flush()
                os._exit(code)
        start_s = time.perf_counter()
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        (self.disk / "filler").unlink(missing_ok=True)
        return code, time.perf_counter() - start_s, (self.scratch / "events").stat().st_size

    def succeed(self, command, settings):
        code, *usage = self.run(command, settings)
        assert code == 0, f"{command} ended with {code}:\n{self.log.read_text()}"
        return usage

    def contents(self):
        """Open whatever is stored, and return each array and file."""
        found = {}
        for path in sorted(self.project.rglob("*")):
            name = path.relative_to(self.project).as_posix()
            if path.is_dir() or "/." in name or "journal.log" in name:  # The journal has dates.
                continue
            if path.name in ("manifest.json", "index.json"):
                (ModelPackage if path.stem == "manifest" else SlideIndex).open(path.parent)
            if path.suffix == ".h5":
                found |= {f"{name}:{key}": value for key, value in datasets_of(path).items()}
            else:
                found[name] = path.read_bytes().replace(b",reused,", b",done,")
        return found

    def _configure(self, settings):
        sections = {
            "experiment": {
                "annotation_file": "all.csv",
                "project_root": str(self.project),
                "task": "classification",
            },
            "benchmark_parameters": {"feature_extraction": "colours"},
            "execution": {"max_workers": 1},
        }
        sections |= {key: sections.get(key, {}) | keys for key, keys in settings.items()}
        folders = {"slides_dir": "slides", "artifacts_dir": str(self.project / "artifacts")}
        sections["datasets"] = [{"name": "all"} | folders]
        (self.scratch / "config.yaml").write_text(json.dumps(sections))

    def _as_child(self, command, fault, at_event, after_s):
        log = os.open(self.log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        events = os.open(self.scratch / "events", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(log, 1), os.dup2(log, 2)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.alarm(PATIENCE_S)

        config = str(self.scratch / "config.yaml")
        timers = [threading.Timer(after_s, self._strike, [fault])] if after_s is not None else []

        def count(event, arguments):
            if timers and event == "open" and str(arguments[0]) == config:
                timers.pop().start()  # The job begins here, once the arguments are parsed.
            writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            changes = writes or event in ("os.rename", "os.remove")
            if changes and str(self.project) in str(arguments[0]):
                os.write(events, b".")
                if os.fstat(events).st_size == at_event:
                    self._strike(fault)

        sys.addaudithook(count)
        return app([*command.split(), "--config", config], standalone_mode=False) or 0

    def _strike(self, fault):
        if fault != "full-disk":
            return os.kill(os.getpid(), signal.SIGKILL if fault == "kill" else signal.SIGINT)
        with suppress(OSError), (self.disk / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 20))


def datasets_of(path):
    found = {}

    def note(name, node):
        if isinstance(node, h5py.Dataset):
            found[name] = np.asarray(node[()]).tolist(), dict(node.attrs)

    with h5py.File(path, "r", locking=False) as file:
        file.visititems(note)
    return found


def disturb(box, job, fault, moments, rng):
    """Check one job under one fault, and count the exit codes."""
    command, earlier_settings, settings = JOBS[job]
    shutil.rmtree(box.project, ignore_errors=True)
    box.succeed("features run", {})
    if earlier_settings:
        box.succeed(command, earlier_settings)
    earlier = {key: value for key, value in box.contents().items() if ".h5:bags/" in key}
    start = shutil.copytree(box.project, box.scratch / job)
    duration_s, events = box.succeed(command, settings)
    undisturbed, codes, (allowed, words) = box.contents(), Counter(), ENDINGS[fault]
    while codes.total() - codes[0] < moments:  # A moment after the end does not count.
        assert codes[0] < 10 + 3 * moments, f"{fault} hardly ever stops {job}."
        shutil.rmtree(box.project)
        shutil.copytree(start, box.project)
        moment = {"at_event": rng.randint(1, events)}
        moment = {"after_s": rng.uniform(0.01, duration_s)} if codes.total() % 2 else moment
        code, said = box.run(command, settings, fault, **moment)[0], box.log.read_text()
        where = f"{job}, {fault} {moment}"
        is_clear = code == 0 or (code in allowed and words in said)
        assert is_clear and "Traceback" not in said, f"{where} ended with {code}:\n{said}"
        assert earlier.items() <= box.contents().items(), f"{where} harmed earlier features."
        box.succeed(command, settings)
        now = box.contents()
        differing = [key for key in now | undisturbed if now.get(key) != undisturbed.get(key)]
        assert not differing, f"After {where}, these differ: {differing}"
        codes[code] += 1
    return codes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fault", choices=ENDINGS, default="kill")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--moments", type=int, default=25, help="for each job")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--unshared", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.fault == "full-disk" and not args.unshared:  # To mount a small disk that only it sees.
        os.execvp("unshare", ["unshare", "-rm", sys.executable, *sys.argv, "--unshared"])
    cv2.setNumThreads(0)
    for name in PRELOADED:
        import_module(name)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PATHFORGE_CACHE"] = f"{scratch}/cache"
        box, rng = Sandbox(Path(scratch)), random.Random(args.seed)
        box.disk.mkdir()
        if args.unshared:
            mount = "mount", "-t", "tmpfs", "-o", f"size={DISK_MB}m", "tmpfs", box.disk
            subprocess.run(mount, check=True)
        try:
            for job in args.jobs:
                codes = disturb(box, job, args.fault, args.moments, rng)
                print(f"{job}: nothing lost. Exit codes: {dict(codes)}", flush=True)
        finally:
            if args.unshared:
                subprocess.run(["umount", box.disk], check=True)


if __name__ == "__main__":
    main()
