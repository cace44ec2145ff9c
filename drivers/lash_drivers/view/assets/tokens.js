// Tokens and money: what each agent, run and call has used.

const NO_TOKENS = { input: 0, output: 0 };
const tokensOf = (usage) => usage && { input: usage.input_tokens ?? 0, output: usage.output_tokens ?? 0, cost: usage.cost };
const plus = (a, b) => ({ input: a.input + b.input, output: a.output + b.output });
const dollars = (amount) => `$${Number(amount).toLocaleString("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 6 })}`;
const andCost = (cost) => (cost == null ? "" : ` · ${dollars(cost)}`);
const inAndOut = (used) => used && `${compact(used.input)} in · ${compact(used.output)} out${andCost(used.cost)}`;

// A reply's tokens are what it added to the session's, so one that came too late has none.
const usageSteps = new Map(usage.slice(1).map(({ at, input, output }, before) => (
  [at, { input: input - usage[before].input, output: output - usage[before].output }]
)));
for (const at of data.unreported) usageSteps.delete(at);
const charges = [...answeredAt.values()]
  .filter(({ end }) => usageSteps.has(end))
  .map((request) => ({ at: request.end, request, ...usageSteps.get(request.end) }))
  .sort((a, b) => a.at - b.at);

/** Give a running total for each group of charges. */
function accounts(nameOf, opening = []) {
  const named = [...opening, ...charges.map((charge) => ({ ...charge, name: nameOf(charge.request) }))];
  return [...groupBy(named, ({ name }) => name).values()].map((group) => {
    let sum = NO_TOKENS;
    return group.map((charge) => ({ ...charge, ...(sum = plus(sum, charge)) }));
  });
}

const tokensByAgent = accounts(
  ({ agent, purpose, source }) => (purpose === "turn" ? agent : `${agent} · ${source || purpose}`),
  Object.entries(data.usage_before).map(([name, [input, output]]) => ({ at: 0, name, input, output })),
);
const tokensByRun = accounts(({ lane }) => `${laneName(lane)} ${lane}`);
const chargesByCall = groupBy(charges, ({ request }) => request.call);

/** The accounts that are open at a position, largest first. */
function tokenTable(title, all, at) {
  const size = ({ input, output }) => input + output;
  const rows = all.map((totals) => latest(totals, at)).filter(Boolean).sort((a, b) => size(b) - size(a));
  const cells = (name, input, output) => [el("span.clip", name), el("span", input), el("span", output)];
  const row = ({ name, input, output }) => el("div.account", cells(name, number(input), number(output)));
  return rows.length > 0 && el("div.accounts", el("div.account.muted", cells(title, "in", "out")), longList(rows, row, 8));
}
