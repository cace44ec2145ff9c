// Showing JSON text. It is laid out token by token, so numbers and keys stay as recorded.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{[]\s*[}\]]|[{}[\],:]|[^\s{}[\],:"]+/g;
const COLOURED = /("[^"\\\n]*(?:\\.[^"\\\n]*)*(?:"|$))(:?)|-?\d[\d.eE+-]*|true|false|null/gm;
const DEEPEST_INDENT = 24;

/** Indent a JSON object or array. Give null for any other text. */
function indented(text) {
  if (!/^\s*[{[]/.test(text)) return null;
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  try {
    JSON.parse(text);
    const laidOut = text.match(TOKEN).map((token) => {
      if (token === "{" || token === "[") return ++depth && token + line();
      if (token === "}" || token === "]") return depth-- && line() + token;
      return token === "," ? token + line() : token === ":" ? ": " : token;
    });
    return laidOut.join("");
  } catch {
    return null;
  }
}

function coloured(text) {
  const pieces = [];
  let end = 0;
  for (const match of text.matchAll(COLOURED)) {
    const kind = match[2] ? "key" : match[1] ? "string" : "literal";
    pieces.push(text.slice(end, match.index), el(`span.${kind}`, marked(match[0])));
    end = match.index + match[0].length;
  }
  return [pieces, text.slice(end)];
}

/** A block of code: laid out and coloured if it is JSON, and otherwise as it is. */
function code(text) {
  const json = indented(text);
  return json === null ? longText("pre", text) : longText("pre", json, coloured);
}

/** The lines between the common start and the common end of two texts, with a little context. */
function difference(before, after) {
  const [a, b] = [before, after].map((text) => (text ? (indented(text) ?? text).split("\n") : []));
  const shortest = Math.min(a.length, b.length);
  let head = 0;
  let tail = 0;
  while (head < shortest && a[head] === b[head]) head++;
  while (head + tail < shortest && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  const lines = (name, sign, all) => longList(all, (line) => longText(name, sign + line));
  return el(
    "pre",
    lines("div.muted", "  ", a.slice(Math.max(0, head - 2), head)),
    lines("div.removed", "- ", a.slice(head, a.length - tail)),
    lines("div.added", "+ ", b.slice(head, b.length - tail)),
    lines("div.muted", "  ", a.slice(a.length - tail).slice(0, 2)),
  );
}
