"""What the drivers share.

It is written once, as coroutines that wait only through an `Io`. Under trio and asyncio they
really suspend. The sync driver's `Io` blocks instead, so `drive` runs them with no event loop.
A driver supplies an `Io` and a `Scheduler`, and nothing else.

    runtime, session, streams, forks    the methods that users call
    hub, cache, equipment, poller       a runtime's sessions, and its watch on other processes
    live, holder                        one session: holding it, and committing its events
    dispatch, waiters, listeners        its effects, as jobs, results and steps
    job, perform, checks, scope         what a job does: models, tools, tasks and hooks
    threads, inline, loops              the schedulers
"""
