"""What the viewer costs on long sessions: `python benchmarks/viewer.py`. It needs `chromium`."""

import shutil
import tempfile
import time
from collections import deque
from pathlib import Path

from playwright.sync_api import sync_playwright

from lash_drivers.view import render_page
from lash_py import (
    AgentSpec,
    AssistantMessage,
    Limits,
    Machine,
    Recorder,
    ToolCall,
    ToolSpec,
    Usage,
    effects,
    events,
)

READ = ToolCall("read", '{"path": "src/main.py"}')
DELEGATE = ToolCall("agent_run", '{"agent_id": "helper", "prompt": "Read the file."}')

# Each action is followed by the layout that it causes. Gives the medians, in milliseconds.
MEASURE = """() => {
  const median = (action) => Array.from({ length: 21 }, (_, n) => {
    const start = performance.now();
    action(n);
    document.body.offsetHeight;
    return performance.now() - start;
  }).sort((a, b) => a - b)[10];
  return [
    median((n) => cursor.move(last - 100 + n)),
    median((n) => cursor.move(Math.floor((last * n) / 21))),
    median(() => timeline.paint()),
    median((n) => search.run(`line ${n}`)),
  ];
}"""


def session(size, call):
    """Record `size` events of a root that makes `call` again and again."""
    tools = [ToolSpec("read")]
    helper = AgentSpec(name="helper", tools=tools)
    spec = AgentSpec(tools=tools, subagents=[helper], limits=Limits(max_model_calls=None))
    recorder = Recorder(Machine(spec, session_id="benchmark"))
    todo = deque([events.Prompted("Go.")])
    for now in range(size):
        for effect in recorder.handle(todo.popleft(), now):
            if isinstance(effect, effects.CallTool):
                todo.append(events.ToolFinished(effect.id, f"line {now} " * 20))
            elif isinstance(effect, effects.CallModel):
                request = effect.request
                own = READ if request.call_number == 1 else "Done."
                reply = AssistantMessage(
                    [own if request.agent_id == "helper" else call], Usage(9, 1)
                )
                todo.append(events.ModelReplied(effect.id, reply))
    return recorder.recording()


def main():
    print("| Events | Lanes | Page | Writing | Opening | Step | Jump | Zoom | Search |")
    print("|---:" * 9 + "|")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        path = Path(folder, "page.html")
        for size, call in (1000, READ), (10_000, READ), (10_000, DELEGATE):
            recording, start = session(size, call), time.perf_counter()
            written = path.write_bytes(render_page(recording).encode())
            writing = time.perf_counter() - start
            page = browser.new_page(viewport={"width": 1360, "height": 860})
            page.goto(path.as_uri())
            opening = page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart")
            times = " | ".join(f"{each:.0f} ms" for each in [opening, *page.evaluate(MEASURE)])
            lanes = page.evaluate("lanes.size")
            print(f"| {size:,} | {lanes:,} | {written / 1e6:.1f} MB | {writing:.2f} s | {times} |")
            page.close()


if __name__ == "__main__":
    main()
