// Search: which positions hold a text, in their event or in what came of it.

const SHOWN_RESULTS = 50;

/** Collect the texts and numbers in a value, without the names and tags of the format. */
function leaves(value, found = []) {
  if (typeof value === "string" || typeof value === "number") found.push(value);
  else if (value && typeof value === "object") {
    for (const [key, each] of Object.entries(value)) if (key !== "type") leaves(each, found);
  }
  return found;
}

function searchable() {
  const texts = positions.map(({ name, json, effects }) =>
    leaves([name, JSON.parse(json), effects.map((effect) => effect.name)]),
  );
  const offers = new Map(data.offers.entries());
  for (const { at, value } of items) {
    if (value.type !== "offer") leaves(value, texts[at]);
    else {
      leaves(offers.get(value.number), texts[at]);
      offers.delete(value.number);
    }
  }
  return texts.map((each) => each.join("\n"));
}

const search = {
  texts: null,
  matches: [],

  run(query) {
    this.texts ??= searchable();
    const literal = query.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
    sought = query ? new RegExp(`(${literal})`, "i") : null;
    this.matches = timeline.matches = this.texts.flatMap((text, at) => (isSought(text) ? [at] : []));
    const rest = this.matches.length - SHOWN_RESULTS;
    fill(
      $("results"),
      this.matches.slice(0, SHOWN_RESULTS).map((at) => this.row(at)),
      rest > 0 && el("p.muted", `and ${number(rest)} more: Enter goes through them all`),
    );
    $("results").hidden = !this.matches.length;
    timeline.repaint();
    conversation.reset();
    cursor.move(cursor.at);
  },

  focus() {
    $("query").focus();
    $("query").select();
  },

  row(at) {
    const text = this.texts[at];
    const index = text.search(sought);
    const from = Math.max(index - 30, text.lastIndexOf("\n", index) + 1);
    const isMidLine = from > 0 && text[from - 1] !== "\n";
    const excerpt = (isMidLine ? "…" : "") + text.slice(from, from + 200).split("\n")[0];
    const go = () => {
      cursor.move(at);
      $("query").blur();
    };
    return button("result", go, el("span.muted", number(at)), el("b", positions[at].name), oneLine("span", excerpt));
  },

  showCount(at) {
    const place = this.matches.indexOf(at) + 1;
    const total = number(this.matches.length);
    fill($("found"), sought && (place ? `${number(place)} / ${total}` : `${total} found`));
  },
};

function startSearch() {
  const [query, list] = [$("query"), $("results")];
  query.oninput = () => search.run(query.value);
  query.onfocus = () => (list.hidden = !search.matches.length);
  query.onblur = () => (list.hidden = true);
  list.onmousedown = (event) => event.preventDefault(); // or the blur would hide it before the click
  query.onkeydown = (event) => {
    if (event.key === "Enter") {
      list.hidden = true;
      cursor.jump(search.matches, event.shiftKey ? -1 : 1);
    } else if (event.key === "Escape") {
      event.preventDefault(); // keep the text, for n and N
      query.blur();
    }
  };
  cursor.listeners.push((at) => search.showCount(at));
}
