"""Running a real agent on one thread, with a virtual clock and with faults that a seed picks.

The drivers' shared core runs unchanged. Only its scheduler and its store are stand-ins.

    api        `simulate` and `simulate_crashes`
    host       plays the application: prompts, answers, and restarts after a crash
    faults     what may go wrong, and the dice that decide
    scheduler  one life of the process: jobs take turns, and time jumps
    loop       the asyncio loop for async tools, on the same clock
    store      where commits fail and crashes strike
    witness    the rules that a driver keeps, beyond those of the machine
"""
