"""`reconcile`: what becomes of the stored tasks after a restart."""

import pytest
from attrs import evolve
from hypothesis import given, settings
from hypothesis import strategies as st

from lash_py import Task, TaskStatus, reconcile


def test_a_task_takes_its_executors_outcome_and_keeps_its_stored_parent():
    stored = Task("t2", parent="t1", name="build", agent_id="helper", error="old")
    outcome = reconcile([stored], [Task("t2", parent="other", status="completed", result=7)])
    assert outcome.tasks == (evolve(stored, status="completed", result=7, error=None),)
    assert outcome.changed and not outcome.orphaned


def test_a_delegation_with_no_executor_is_stopped_and_listed_as_orphaned():
    outcome = reconcile([Task("t1", agent_id="helper")], [])
    assert (outcome.tasks[0].status, outcome.orphaned) == ("stopped", ("t1",))
    assert "interrupted" in outcome.tasks[0].error


def test_a_plain_task_with_no_executor_fails_and_may_have_taken_effect():
    (task,) = reconcile([Task("t1")], []).tasks
    assert task.status == "failed" and "may or may not have taken effect" in task.error


def test_a_repeatable_background_tool_starts_again():
    outcome = reconcile([Task("t1", background=True, repeatable=True)], [])
    assert (outcome.tasks[0].status, outcome.restart) == ("running", ("t1",))


@pytest.mark.parametrize(
    "task",
    [
        Task("t1", outside=True),
        Task("t1", status="completed", repeatable=True),
        Task("t1", status="stopped", agent_id="helper"),
    ],
)
def test_outside_work_and_what_has_ended_stay_as_they_are(task):
    outcome = reconcile([task], [])
    assert outcome.tasks == (task,)
    assert not (outcome.changed or outcome.orphaned or outcome.restart)


def test_a_live_task_that_the_store_lacks_is_added_and_all_come_in_id_order():
    stored = [Task(id, agent_id="helper") for id in ("t10", "t2")]
    outcome = reconcile(stored, [Task("t9", parent="t2")])
    assert [task.id for task in outcome.tasks] == ["t2", "t9", "t10"]
    assert (outcome.tasks[1], outcome.orphaned) == (Task("t9", parent="t2"), ("t2", "t10"))


TASKS = st.lists(
    st.builds(
        Task,
        st.sampled_from(["t1", "t2", "t3", "t10"]),
        status=st.sampled_from(TaskStatus),
        agent_id=st.sampled_from([None, "helper"]),
        outside=st.booleans(),
        repeatable=st.booleans(),
    ),
    unique_by=lambda task: task.id,
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(TASKS, TASKS)
def test_it_reports_any_change_and_a_second_pass_changes_nothing(stored, live):
    first = reconcile(stored, live)
    assert first.changed == (set(first.tasks) != set(stored))
    second = reconcile(first.tasks, live)
    assert (second.tasks, second.changed, second.orphaned) == (first.tasks, False, ())
