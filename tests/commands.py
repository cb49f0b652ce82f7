"""Commands at a tiny size: in this process, or in one that is killed on the way."""

import json
import multiprocessing
import os
import pkgutil
import signal
from pathlib import Path

from softtape.cli import main, parse, workflow_of
from softtape.io.run_folder import settle

TINY_ENCODER = ["--pretrain.hidden=8", "--pretrain.expander=16"]
TINY_ENCODER += ["--pretrain.stock_days=4", "--pretrain.steps=6", "--pretrain.check_every=2"]
TINY_ADAPTER = ["--finetune.batch_size=8", "--finetune.steps=6", "--finetune.check_every=2"]
TINY_ADAPTER += ["--finetune.validation_examples=8", "--interval=40", "--chart_size=128"]


def run(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


def refusal(capsys, *arguments):
    """The one-line message with which the command stops."""
    capsys.readouterr()
    assert main([str(argument) for argument in arguments]) == 2
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("error: ")
    return last


def settings_of(*arguments):
    """The settings that the command would run with."""
    command, given = parse([str(argument) for argument in arguments])
    return settle(workflow_of(command).settings, given)


def results(folder):
    return json.loads((Path(folder) / "results.json").read_text())


def run_until_killed(function, call, *arguments):
    """Run the command in a process that gets SIGKILL on that `call` of a dotted `function`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["softtape.stages.training", "softtape.llm.local.loading"])
    process = context.Process(target=_doomed, args=(function, call, list(map(str, arguments))))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def _doomed(function, call, arguments):
    home, name = function.rsplit(".", 1)
    owner = pkgutil.resolve_name(home)
    original, calls = getattr(owner, name), iter(range(call - 1))

    def counted(*args, **kwargs):
        if next(calls, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*args, **kwargs)

    setattr(owner, name, counted)
    main(arguments)
