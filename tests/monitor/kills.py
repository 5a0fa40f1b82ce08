"""Killing a run at each step of its commits in turn."""

import os


class Killed(BaseException):
    pass


def killed_at_each_step(monkeypatch, run, first=1):
    """Yield each step with what `run(step)` returns when it is repeated after a kill there, while the run has one."""
    replace, calls, fatal = os.replace, [], first

    def fail_once(*paths):
        calls.append(paths)
        if len(calls) == fatal:
            raise Killed
        replace(*paths)

    monkeypatch.setattr(os, "replace", fail_once)
    while True:
        calls.clear()
        try:
            run(fatal)
            return
        except Killed:
            result = run(fatal)
        yield fatal, result
        fatal += 1
