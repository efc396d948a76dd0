// The views. Each takes the data and gives the children of <main>, a heading first.

const CARDS = 9;
const FEW_CONCEPTS = 24;
const BAR_WIDTH = 140;

const labelOf = (symbol) => (Array.isArray(symbol) ? symbol[0] : symbol);
const textOf = (symbol) => (Array.isArray(symbol) ? symbol[1] : symbol);
const encoded = (text) => encodeURIComponent(text.toWellFormed());
const searchAddress = (query) => `#search=${encoded(query)}`;
const conceptLink = (concept, suffix = "") => link(concept.address + suffix, `@${concept.name}`);
const statementText = (data, ids) => ids.map((id) => labelOf(data.symbols[id])).join(" ");
const exception = (text) => element("div", { className: "excepted" }, `! ${text}`);

function symbolLink(symbol) {
  return element("a", { href: searchAddress(textOf(symbol)), title: textOf(symbol) }, labelOf(symbol));
}

// For each symbol, whether its label or its whole text holds the query, in any case.
function matching(data, query) {
  data.lowered ??= data.symbols.map((symbol) => (Array.isArray(symbol) ? symbol.join("\n") : symbol).toLowerCase());
  const sought = query.toLowerCase();
  return data.lowered.map((text) => text.includes(sought));
}

function conceptTable(data, concepts, first) {
  const largest = Math.abs(data.concepts[0].saving) || 1;
  const cells = (concept) => {
    const bar = element("span", { className: concept.saving < 0 ? "bar loss" : "bar" });
    bar.style.width = `${(BAR_WIDTH * Math.abs(concept.saving)) / largest}px`;
    const saving = concept.saving ? [bar, number(concept.saving)] : concept.users.length ? "as a part" : "0";
    return [conceptLink(concept), saving, number(concept.instances), concept.tier, concept.examples];
  };
  const titles = ["Concept", `Saves, in ${data.measure}`, "Instances", "Tier", concepts.some((c) => c.examples) ? "Such as" : ""];
  return table(titles, concepts, cells, "concepts", first);
}

function card(concept) {
  const such = concept.examples && `: ${concept.examples}`;
  const parts = [markup("figure", "", concept.drawing), element("b", {}, `@${concept.name}`)];
  return element("a", { className: "card", href: concept.address }, parts, note(counted(concept.instances, "instance"), such));
}

async function overview(data) {
  if (!data.concepts.length && !data.ruleCount && data.hierarchies.length) return hierarchyView(data, data.hierarchies[0].name);
  if (data.concepts.length) await loadPortrait(data, 0);
  const [before, after] = [data.before[data.measure], data.after[data.measure]];
  const percent = (before ? Math.abs(100 * (1 - after / before)) : 0).toFixed(1);
  const change = (measure) => `${number(data.before[measure])} → ${number(data.after[measure])}`;
  const outcome = `${percent}% ${after > before ? "more" : "fewer"} ${data.measure}`;
  const rules = data.ruleCount ? `, ${counted(data.ruleCount, "rule")}` : "";
  const exceptionCount = data.exceptions.count + data.ruleExceptions.count;
  const view = [
    element("h1", {}, `${counted(data.concepts.length, "concept")}${rules}, ${outcome}`),
    facts({
      Statements: number(data.statements),
      Bits: change("bits"),
      Symbols: change("symbols"),
      ...(data.ruleCount && { "Derived by rules": number(data.derived) }),
      "Left plain": number(data.leftover),
      Exceptions: number(data.concepts.reduce((sum, c) => sum + c.ownExceptions, exceptionCount)),
    }),
  ];
  if (data.ruleCount) view.push(heading("Rules"), markup("div", "scroller", data.ruleTable));
  if (data.concepts.length) {
    view.push(
      data.ruleCount > 0 && data.concepts.length <= FEW_CONCEPTS && heading("Tiers"),
      data.concepts.length <= FEW_CONCEPTS && markup("div", "", data.tierGraph),
      heading(data.ruleCount ? "Concepts that save most" : "What saves most"),
      element("div", { className: "gallery" }, data.concepts.slice(0, CARDS).map(card)),
      heading("Savings by concept"),
      conceptTable(data, data.concepts, 15),
    );
  }
  if (data.hierarchies.length) view.push(heading("Hierarchies"), hierarchyTable(data));
  view.push(
    renderExceptions("Exceptions to rules", data.ruleExceptions),
    renderExceptions(data.ruleExceptions.count ? "Other exceptions at the top level" : "Exceptions at the top level", data.exceptions),
  );
  return view;
}

function renderExceptions(title, { count, sample }) {
  if (!count) return null;
  return element(
    "section",
    { ariaLabel: title },
    heading(title),
    sample.length < count && note(`A sample: ${number(sample.length)} of ${number(count)}.`),
    table(["Does not hold"], sample, (text) => [exception(text)], "instances", 10),
  );
}

function tiers(data) {
  const graph = data.tierGraph ? markup("div", "", data.tierGraph) : note("There are no concepts.");
  return [element("h1", {}, "Tiers"), graph];
}

function allConcepts(data) {
  const list = data.concepts.length ? conceptTable(data, data.concepts, 200) : note("There are no concepts.");
  return [element("h1", {}, "Concepts"), list];
}

function relatives(title, concepts, otherwise) {
  const counts = new Map();
  for (const concept of concepts) counts.set(concept, (counts.get(concept) ?? 0) + 1);
  const items = [...counts].map(([concept, count]) =>
    element("li", {}, conceptLink(concept), count > 1 && ` × ${count}`, " ", element("span", { className: "uc-note" }, concept.examples)),
  );
  const list = items.length ? element("ul", {}, items) : note(otherwise);
  return element("section", { ariaLabel: title }, heading(title), list);
}

const shownSlots = (concept) => concept.slots.slice(0, concept.rows[0]?.length);

function instanceTable(data, concept, rows) {
  const hasLacks = rows.some((row) => concept.lacks[row]);
  const cells = (row) => {
    const symbols = concept.rows[row].map((id) => symbolLink(data.symbols[id]));
    const lacks = (concept.lacks[row] ?? []).map((ids) => exception(statementText(data, ids)));
    if (lacks.length === data.mostLacks) lacks.push(`the first ${data.mostLacks}`);
    return hasLacks ? [lacks, ...symbols] : symbols;
  };
  const slots = shownSlots(concept);
  return table(hasLacks ? ["Lacks", ...slots] : slots, rows, cells, "instances");
}

function exceptionsOf(data, concept) {
  const rows = Object.keys(concept.lacks);
  const { ownExceptions: own, lackingInstances: lacking } = concept;
  const sample = rows.length < lacking ? ` A sample: ${number(rows.length)} are listed.` : "";
  return element(
    "section",
    { ariaLabel: "Exceptions" },
    heading("Exceptions"),
    own > 0 && note(`The definition takes away ${counted(own, "statement")}, marked with “!” above.`),
    lacking > 0 && note(`Instances that lack a statement: ${number(lacking)} of ${number(concept.instances)}.${sample}`),
    rows.length ? instanceTable(data, concept, rows) : note("Every instance has all of its statements."),
  );
}

function instancesOf(data, concept, query) {
  let rows = [...concept.rows.keys()];
  const notes = [];
  if (rows.length < concept.instances) {
    notes.push(note(`A sample: ${number(rows.length)} of ${counted(concept.instances, "instance")}. “ubercrunch show” lists all.`));
  }
  if (shownSlots(concept).length < concept.slotCount) {
    notes.push(note(`A sample: the first ${shownSlots(concept).length} of ${number(concept.slotCount)} columns.`));
  }
  if (query) {
    const matches = matching(data, query);
    rows = rows.filter((row) => concept.rows[row].some((id) => matches[id]));
    notes.push(note(`Only the ${number(rows.length)} with “${query}”. `, link(concept.address, "Show the others too")));
  }
  return element("section", { ariaLabel: "Instances" }, heading("Instances"), notes, instanceTable(data, concept, rows));
}

async function conceptView(data, name, query) {
  const concept = data.concepts.find((candidate) => candidate.name === name);
  if (!concept) return [element("h1", {}, `There is no concept @${name}`), link("#concepts", "See all concepts")];
  await loadPortrait(data, data.concepts.indexOf(concept));
  const tables = element("div", {}, note("Unpacking the instances…"));
  loadInstances(data).then(() => tables.replaceChildren(exceptionsOf(data, concept), instancesOf(data, concept, query)));
  const portrait = element("div", {}, markup("div", "uc-portrait", `<figure>${concept.drawing}</figure>${concept.definition}`));
  const enlarge = element("button", { type: "button", ariaPressed: "false" }, "Full size");
  enlarge.onclick = () => (enlarge.ariaPressed = portrait.classList.toggle("enlarged"));
  const hierarchy = data.hierarchies.find((candidate) => candidate.name === `@${name}`);
  return [
    element("h1", {}, conceptLink(concept)),
    facts({
      Saves: `${number(concept.saving)} ${data.measure}`,
      Instances: number(concept.instances),
      "Statements in each": number(concept.size),
      Tier: concept.tier,
    }),
    concept.examples && element("p", {}, `Such as ${concept.examples}.`),
    hierarchy && element("p", {}, link(hierarchyAddress(hierarchy), "The categories of its instances")),
    portrait,
    enlarge,
    element(
      "div",
      { className: "columns" },
      relatives("Parts", concept.parts.map((rank) => data.concepts[rank]), "It calls no other concept."),
      relatives("Used by", concept.users, "No other concept calls it."),
    ),
    tables,
  ];
}

// The matching symbols of a concept, by where they stand.
function hitsIn(concept, matches) {
  const unseen = [];
  let id = 0;
  for (const step of concept.unseenSteps) if (matches[(id += step)]) unseen.push(id);
  const listed = new Set();
  for (const row of concept.rows) for (const cell of row) if (matches[cell]) listed.add(cell);
  return { concept, defined: concept.constants.filter((cell) => matches[cell]), listed: [...listed], unseen };
}

async function search(data, query) {
  await loadInstances(data);
  const sought = query.toLowerCase();
  const named = data.concepts.filter((concept) => `@${concept.name}`.toLowerCase().includes(sought));
  const matches = matching(data, query);
  const hits = data.concepts
    .map((concept) => hitsIn(concept, matches))
    .filter((hit) => hit.defined.length + hit.listed.length + hit.unseen.length);
  const some = (ids) =>
    ids.slice(0, 3).map((id) => labelOf(data.symbols[id])).join(", ") + (ids.length > 3 ? ` and ${number(ids.length - 3)} more` : "");
  const cells = (hit) => [
    conceptLink(hit.concept, hit.listed.length ? `&with=${encoded(query)}` : ""),
    some(hit.defined),
    some([...hit.listed, ...hit.unseen]),
  ];
  return [
    element("h1", {}, `Search for “${query}”`),
    element("p", { role: "status" }, `${counted(named.length, "concept")} by name, ${number(hits.length)} by symbol.`),
    named.length > 0 && conceptTable(data, named),
    hits.length > 0 && table(["Concept", "In its statements", "In its instances"], hits, cells, "hits"),
    data.isSearchSampled && note("A sample: the search covers only some of the symbols of the most frequent concepts."),
    data.leftover > 0 && note(`Not searched: ${counted(data.leftover, "statement")} that no concept describes.`),
    data.ruleCount > 0 && note(`Not searched: the rules, and the ${counted(data.derived, "statement")} that they derive.`),
  ];
}
