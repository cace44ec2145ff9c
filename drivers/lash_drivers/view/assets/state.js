// The state panel: what holds just after the event at the cursor.

const EFFECTS_OF_KINDS = { model: "CallModel", tool: "CallTool", check: "Check", script: "RunScript", job: "SpawnTask", timer: "StartTimer" };

/** A titled list, or nothing if it is empty. */
function section(name, values, render) {
  return values.length > 0 && [el("h3", `${name} · ${number(values.length)}`), longList(values, render, 8)];
}

/** A line that leads to the event that caused it. */
const fact = (tone, at, ...children) => button(`fact.row.${tone}`, () => cursor.move(at), el("span.dot"), children);

function goalSection(goal) {
  const { objective, status, reason, tokens_used: used, token_budget: budget, cost_used: cost, cost_budget: money } = goal;
  const spent = `${cost == null ? "unknown" : dollars(cost)}${money ? ` of ${dollars(money)}` : ""}`;
  const bar = el("div");
  bar.style.width = `${Math.min(100, (100 * used) / budget)}%`;
  return [
    el("h3", "Goal"),
    prose(objective),
    budget && el(`div.meter.${status}`, bar),
    el("div.row", pill(status), el("span.end", spending(goal))),
    (cost != null || money) && el("div.row", el("span.muted", "cost"), el("span.end", spent)),
    reason && el("p.note.text", reason),
  ];
}

function pendingRow({ kind, key, label, lane, start }) {
  const name = kind === "job" ? key : `#${key}`;
  const what = label === kind ? lane && laneName(lane) : label;
  return fact(kind, start, el("b", EFFECTS_OF_KINDS[kind]), el("span.clip", what), el("span.end", name));
}

const utc = (seconds) => `${new Date(seconds * 1000).toISOString().slice(0, -5).replace("T", " ")} UTC`;
const timeLine = (text) => el("p.note.when", text);

function questionRow({ key, start }) {
  const { text, expires_at: expiry } = questions.get(key).value;
  const row = fact("question", start, el("span.clip", text), el("span.end", key));
  return expiry == null ? row : el("div", row, timeLine(`expires ${utc(expiry)}`));
}

function taskRow({ at, value: { id, name, agent_id: agent, call, status = "running", progress, error, reminder, due_at: due, every } }) {
  const detail = el("span.clip.muted", (reminder ?? error ?? progress ?? "").slice(0, 200));
  const row = fact(status, at, el("b", name ?? agent ?? (reminder && "reminder") ?? call?.name ?? "task"), detail, el("span.end", `${status} · ${id}`));
  if (!reminder || status !== "running") return row;
  return el("div", row, timeLine(`due ${utc(due)}${every ? `, every ${duration(every)}` : ""}`));
}

function showState(at) {
  const open = spans.filter((span) => isOpen(span, at));
  const pending = open.filter(({ kind }) => kind in EFFECTS_OF_KINDS);
  const asked = open.filter(({ kind }) => kind === "question");
  const current = (histories) => [...histories.values()].map((facts) => latest(facts, at)).filter(Boolean);
  const known = current(tasks);
  const hasEnded = ({ value }) => "status" in value;
  const goal = latest(goals, at)?.goal;
  const used = latest(usage, at);
  const uncounted = bisect(data.unreported, (position) => position <= at);
  const figure = (name) => el("div", el("dt", name), el("dd", number(used[name])));

  const activity = pending.length ? pill("running", "working") : asked.length ? pill("waiting") : pill("paused", "at rest");
  fill($("activity"), activity);
  fill(
    $("state"),
    goal && goalSection(goal),
    section("Pending", pending, pendingRow),
    section("Questions", asked, questionRow),
    section("Tasks", [...known.filter((task) => !hasEnded(task)), ...known.filter(hasEnded).reverse()], taskRow),
    el("h3", "Tokens"),
    (used.total > 0 || !uncounted) && el(
      "dl.figures",
      ["input", "cached", "output", "reasoning"].map(figure),
      used.written > 0 && el("div", el("dt", "cache writes"), el("dd", number(used.written))),
      usage.some(({ cost }) => cost !== null) && used.total > 0
        && el("div", el("dt", "cost"), el("dd", used.cost === null ? "unknown" : dollars(used.cost))),
    ),
    uncounted > 0 && el("p.muted.uncounted", `The provider reported none for ${number(uncounted)} ${uncounted === 1 ? "reply" : "replies"}.`),
    tokenTable("By agent", tokensByAgent, at),
    tokenTable("By run", tokensByRun, at),
    section("Tool state", current(writes).filter(({ json }) => json !== null), ({ key, json }) => aside("fact", key, json, code)),
  );
}
