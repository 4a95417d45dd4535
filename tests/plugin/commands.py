"""Running the stock commands. Each is forked from a process that has imported nerfstudio, which takes seconds."""

import json
import multiprocessing
import os
import sys
import tempfile
import time
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([f"nerfstudio.scripts.{name}" for name in ("train", "eval", "render", "exporter")])


def _main(words, log, cwd, prepare):
    os.chdir(cwd)
    with open(log, "w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stdout.reconfigure(line_buffering=True)
    sys.argv = words
    if prepare:
        prepare()
    entry_points(group="console_scripts")[words[0]].load()()


class Command:
    def __init__(self, *words, cwd=None, prepare=None):
        """`prepare` is called in the command's process, before it."""
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name) / "log"
        self._log.touch()
        arguments = list(map(str, words)), self._log, cwd or self._folder.name, prepare
        self.process = _context.Process(target=_main, args=arguments)
        self.process.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.join()
        self._folder.cleanup()

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, text, times=1):
        deadline = time.monotonic() + 240
        while self.output.count(text) < times:
            assert self.process.is_alive() and time.monotonic() < deadline, self.output
            time.sleep(0.05)

    def finish(self, status=0):
        self.process.join(300)
        assert self.process.exitcode == status and "Traceback" not in self.output, self.output
        return self.output


def run(*words, status=0, cwd=None):
    with Command(*words, cwd=cwd) as command:
        return command.finish(status)


def in_processes(function, *arguments):
    """Call `function` with each tuple of arguments, all at once."""
    processes = [_context.Process(target=function, args=each) for each in arguments]
    for process in processes:
        process.start()
    for process in processes:
        process.join(300)
        process.kill()
    assert [process.exitcode for process in processes] == [0] * len(processes)


def train(data, folder, *options, status=0):
    """The run's config.yml and what was printed. Paths are relative, as users type them."""
    output = run("ns-train", "mvp", "--data", os.path.relpath(data, folder), *options, status=status, cwd=folder)
    return max(folder.glob("outputs/*/mvp/*/config.yml"), default=None), output


def checkpoint(config):
    (path,) = (config.parent / "nerfstudio_models").iterdir()
    return path


def summary(config):
    return json.loads((config.parent / "summary.json").read_text())


def evaluate(config):
    run("ns-eval", "--load-config", config, "--output-path", config.parent / "eval.json")
    return json.loads((config.parent / "eval.json").read_text(), parse_constant=pytest.fail)["results"]


def picture(path):
    return torch.from_numpy(np.array(Image.open(path).convert("RGB"))).permute(2, 0, 1) / 255
