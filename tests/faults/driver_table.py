"""Faults in the drivers' shared core, which the simulator's property tests must catch."""

from tests.faults.table import Fault


def driver(name, module, sound, faulty):
    path, tests = f"drivers/lash_drivers/{module}.py", ("tests/simulation/test_properties.py",)
    return Fault(f"driver: {name}", path, sound, faulty, tests)


DRIVER_FAULTS = [
    driver(
        "an effect starts before its commit",
        "_sessions/commits",
        "    def apply(self, event: events.Event) -> None:\n",
        "    def apply(self, event: events.Event) -> None:\n"
        "        trial = type(self._ledger.machine).restore(self._ledger.machine.snapshot())\n"
        "        self.carry_out(event, trial.handle(event, self._now()))\n"
        "        self._table.flush(False)\n"
        "        self._ledger.handle(event, self._now())\n"
        "        return\n",
    ),
    driver(
        "a letter is applied twice",
        "_stored/ledger",
        "made = self.handle(event, now, letter.number)",
        "made = self.handle(event, now) + self.handle(event, now, letter.number)",
    ),
    driver(
        "a letter leaves the inbox before it is applied",
        "_stored/ledger",
        "made = self.handle(event, now, letter.number)",
        "made = self._write(Commit((), now, taken=letter.number)) or self.handle(event, now)",
    ),
    driver(
        "a failed commit is taken for a success",
        "_stored/ledger",
        "        except StoreError:\n            raise\n        except Exception as error:\n",
        "        except StoreError:\n            pass\n        except Exception as error:\n",
    ),
    driver(
        "pending effects are run again instead of recovered",
        "_sessions/writer",
        "self._commits.apply(events.Recovered(crashed=crashed))",
        "self._commits.carry_out(events.Recovered(), list(self._ledger.machine.pending))",
    ),
    driver(
        "callers are not told of a failed commit",
        "_sessions/audience",
        "            signal.set(error=error)\n",
        "            pass\n",
    ),
    driver(
        "an aborted job is not told to stop",
        "_work/table",
        "self._stopping.pop(0).stop.set()",
        "self._stopping.pop(0)",
    ),
    driver(
        "a cancelled task runs on",
        "_work/table",
        "                self._stop(task_id)\n",
        "                pass\n",
    ),
    driver(
        "a timer fires at once",
        "_work/table",
        "timer.deadline = effect.deadline",
        "timer.deadline = 0.0",
    ),
    driver(
        "a tool is invoked twice",
        "_work/perform",
        "return invocation(context) if job.begin() else None",
        "return invocation(context) and invocation(context) if job.begin() else None",
    ),
    driver(
        "a task's update is not written",
        "_stored/ledger",
        "commit.tasks = list(tasks.values())",
        "commit.tasks = [each for each in tasks.values() if each.ended_at is None]",
    ),
    driver(
        "answered questions stay in the listing",
        "_stored/ledger",
        "is_listed or self._questions != ()",
        "is_listed",
    ),
]
