// How each kind of published item looks in the conversation.

const MARK_NOTES = {
  cancel: "The host cancelled work here.",
  crash: "The process was lost, and the session recovered here.",
  divergence: "A replay parts from the recording here.",
};

const prose = (text) => longText("div.text", text);
const oneLine = (name, text) => el(`${name}.clip`, marked(text.slice(0, 300)));
const partsOf = (content) => (typeof content === "string" ? [{ type: "text", text: content }] : content);

/** Show the parts of a message. `showText` shows those that are text. */
function parts(content, showText = prose) {
  return partsOf(content).map((part) => {
    if (part.type === "text") return showText(part.text);
    if (part.type === "attachment") return attachment(part);
    if (part.type === "thinking") return aside("thinking", "Thinking", part.text, prose);
    return part.type === "opaque" && aside("note", "Provider block", part.data, code);
  });
}

/** A line that opens to the whole of its text. */
function aside(name, title, text, show) {
  return fold(name, [el("b", title), oneLine("span", text)], () => show(text), isSought(text));
}

function attachment({ sha256, name, media_type: type, size = 0 }) {
  const caption = el("p.note", marked([name, type, count(size, "byte")].filter(Boolean).join(" · ")));
  if (!Object.hasOwn(data.images, sha256)) return caption;
  return [Object.assign(el("img"), { src: data.images[sha256], alt: name ?? type }), caption];
}

function resultOf({ content, error, full }) {
  const whole = full && data.texts[full.sha256];
  return [
    el("h3", error ? "Error" : "Result"),
    parts(content, code),
    whole && aside("note", "Whole result, before it was cut", whole, code),
  ];
}

function callCard(item) {
  const { id, name, arguments: text = "" } = item.value;
  const result = results.get(id);
  const error = result?.value.error;
  const took = result && elapsed[result.at] - elapsed[item.at];
  const status = result ? error && pill(error === "cancelled" ? error : "failed", error) : pill("waiting", "no result");
  const summary = [el("code", marked(name)), oneLine("code.arguments.muted", text), el("span.end", took > 0 && duration(took)), status];
  const body = () => [el("h3", "Arguments"), code(text || "{}"), result && resultOf(result.value)];
  const texts = result && partsOf(result.value.content).map((part) => part.text ?? part.media_type ?? "");
  summary.push(texts && oneLine("code.outcome", `→ ${texts.join(" ")}`));
  const searched = [text, ...(texts ?? []), data.texts[result?.value.full?.sha256] ?? ""];
  return fold("call", summary, body, searched.some(isSought));
}

function replyCard({ lane, value }) {
  const { model, usage: used, finish } = value;
  const tokens = used && `${compact(used.input_tokens ?? 0)} in · ${compact(used.output_tokens ?? 0)} out`;
  const who = [el("b", laneName(lane)), model && oneLine("span.muted", model), finish && pill("waiting", finish)];
  return el("div.assistant", el("div.row.who", who, el("span.end", tokens)), parts(value.parts));
}

function offerCard({ value }) {
  const { instructions, tools } = data.offers[value.number];
  if (!instructions && !tools.length) return null;
  const summary = [el("b", "Instructions"), oneLine("span", instructions), el("span.end", count(tools.length, "tool"))];
  const tool = ({ name, json }) => fold("note", el("code", marked(name)), () => code(json), isSought(json));
  return fold("note", summary, () => [prose(instructions), longList(tools, tool)], isSought(instructions));
}

function turnCard({ json, value: { status, reason, output } }) {
  const rule = el("div.row.rule", pill(status, `turn ${status}`), reason && oneLine("span", reason));
  return [rule, output !== undefined && aside("note", "Output", json, code)];
}

const note = (badge, text) => el("div.row.note", badge, oneLine("span", text));

const CARDS = {
  user: ({ lane, value }) => {
    const who = lanes.get(lane).depth ? `Prompt to ${laneName(lane)}` : "User";
    return el("div.user", el("div.row.who", el("b", who)), parts(value.content));
  },
  assistant: replyCard,
  tool_call: callCard,
  tool_result: ({ value }) => el("div.call", resultOf(value)),
  notice: ({ value }) => aside("note", `Notice${value.kind ? ` (${value.kind})` : ""}`, value.text, prose),
  offer: offerCard,
  turn_result: turnCard,
  question: ({ value }) => note(pill("question", value.kind), value.text ?? ""),
  retrying: ({ value: { error, delay } }) =>
    note(pill("failed", error.kind), `Retrying after ${duration(delay)}. ${error.message ?? ""}`),
  tool_raised: ({ value }) => aside("note", "Traceback", value.traceback, code),
  mark: ({ value: { kind } }) => el("div.row.rule", pill(kind), el("span.clip", MARK_NOTES[kind])),
};
