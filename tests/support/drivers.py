"""Helpers for tests that run on every driver, behind the sync driver's API."""

from concurrent.futures import Future
from threading import Thread

from lash_drivers.testing import DRIVERS, Driver

__all__ = ["DRIVERS", "PATIENCE", "Driver", "start", "until"]

PATIENCE = 20  # seconds after which a wait is taken for a hang


def start(fn, *args, **options):
    """Call `fn` on a thread, and give the future of its outcome."""
    future = Future()

    def run():
        try:
            future.set_result(fn(*args, **options))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


def until(steps, kind, where=lambda item: True):
    """Read steps up to the first whose item is a `kind` that meets `where`, and give the item."""
    return next(step.item for step in steps if isinstance(step.item, kind) and where(step.item))
