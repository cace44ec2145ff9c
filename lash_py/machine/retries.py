"""When to try again, for models, calls and tasks."""

from __future__ import annotations

import hashlib

from lash_py._values.model import ModelError, ModelErrorKind
from lash_py._values.rules import Rule
from lash_py._values.session import Retrying
from lash_py._values.spec import Retry
from lash_py.machine.records import Attempts, Run
from lash_py.machine.state import State

LEAST_SPREAD = 0.1  # seconds, so that a hint of 0 still grows


def backoff(s: State, retry: Retry, attempt: int, hint: float | None) -> float:
    """Give the delay after the failure of attempt number `attempt`, which asked for `hint`."""
    growth = 2.0 ** min(attempt - 1, 64)
    if hint is None:
        return min(retry.max_delay, retry.delay * growth)
    if not s.follows(Rule.RETRY_AFTER_IS_SPREAD):
        return hint
    spread = max(hint / 4, min(retry.delay, LEAST_SPREAD)) * growth
    return hint + min(retry.max_delay, spread) * _jitter(s, 0.5)


def after_model_error(s: State, run: Run, attempts: Attempts, error: ModelError) -> float | None:
    """Count a failed attempt, and give the delay before the next; None if there is no next."""
    spec = s.agents[run.agent_id]
    retry = spec.limits.model_retry
    if error.retryable and attempts.with_model < retry.attempts:
        delay = backoff(s, retry, attempts.with_model, error.retry_after)
        if error.retry_after is None:
            delay *= _jitter(s, 0.75)
        attempts.with_model += 1
    elif (error.retryable or error.kind is ModelErrorKind.QUOTA) and (
        attempts.model + 1 < len(spec.models)
    ):
        delay, attempts.with_model, attempts.trial = 0.0, 1, None
        attempts.model += 1
    else:
        return None
    s.publish(run, Retrying(error, attempt=attempts.total, delay=delay))
    attempts.total += 1
    return delay


def _jitter(s: State, least: float) -> float:
    """Give a factor from `least` to 1, so that sessions that failed together retry apart."""
    seed = f"{s.effect_count}:{s.session_id}".encode("utf-8", "surrogatepass")
    return least + (1 - least) * int.from_bytes(hashlib.sha256(seed).digest()[:2]) / 2**16


def model_name(s: State, agent_id: str, index: int) -> str:
    """Name the model that was asked, for a reply that could be from any of several."""
    agent = s.agents.get(agent_id)  # a salvage may meet one that it does not know
    if agent is None or len(agent.models) < 2:
        return ""
    return agent.models[index if index < len(agent.models) else 0]


def model_index(s: State, run: Run, attempts: Attempts) -> int:
    """Give the model to try. A new spec may have fewer than the old one had."""
    return attempts.model if attempts.model < len(s.agents[run.agent_id].models) else 0
