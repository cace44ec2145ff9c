"""What the drivers share.

It is written once, as coroutines that wait only through an `Io`. Under trio and asyncio they
really suspend. The sync driver's `Io` blocks instead, so `drive` runs them with no event loop.
A driver supplies an `Io` and a `Scheduler`, and nothing else.

    session   the methods that users call
    hub       a runtime's sessions, its store, and its watch on other processes
    live      one session: commits events, and turns effects into jobs and steps
    perform   what a job does: a model call, a tool call, a task
    checks    what a job does: hooks and questions
"""
