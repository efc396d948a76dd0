// The views of hierarchies: a drawing of each tree's top, and all its outline as a list that unfolds.

const hierarchyAddress = (hierarchy) => `#hierarchy=${encoded(hierarchy.name)}`;
const hierarchyLink = (hierarchy) => link(hierarchyAddress(hierarchy), hierarchy.name);

function loadHierarchy(data, hierarchy) {
  return loadOnce(`hierarchy${data.hierarchies.indexOf(hierarchy)}`, (trees) => (hierarchy.trees = trees));
}

function hierarchyTable(data) {
  const cells = (each) => [hierarchyLink(each), `${number(each.size)} ${each.noun}`, number(each.categories)];
  return table(["Hierarchy", "Of", "Categories"], data.hierarchies, cells);
}

function categoryItem(category, total, isOpen) {
  const bar = element("span", { className: "bar" });
  bar.style.width = `${Math.max(1, (BAR_WIDTH * category.count) / total / 2)}px`;
  const row = [
    element("b", {}, `C${category.id}`),
    element("span", { className: "amount" }, bar, number(category.count)),
    ...category.description.map((feature) => element("code", {}, feature.text)),
    category.examples.length > 0 && element("span", { className: "uc-note" }, category.examples.join(", ")),
  ];
  if (!category.children.length && !category.omitted) return element("li", { className: "leaf" }, row);
  const details = element("details", {}, element("summary", {}, row));
  const unfold = () => {
    if (details.children.length > 1) return;
    const rest = category.omitted > 0 && element("li", {}, note(`${number(category.omitted)} more, which this page leaves out.`));
    details.append(element("ul", {}, category.children.map((child) => categoryItem(child, total, false)), rest));
  };
  details.ontoggle = unfold;
  if (isOpen) unfold();
  details.open = isOpen;
  return element("li", {}, details);
}

function treeSection(tree) {
  return element(
    "section",
    { ariaLabel: tree.title },
    heading(tree.title),
    markup("div", "uc-tiers", tree.drawing),
    element("ul", { className: "categories" }, categoryItem(tree.root, tree.root.count, true)),
  );
}

async function hierarchyView(data, name) {
  const hierarchy = data.hierarchies.find((candidate) => candidate.name === name);
  if (!hierarchy) return allHierarchies(data);
  await loadHierarchy(data, hierarchy);
  const concept = data.concepts.find((candidate) => `@${candidate.name}` === name);
  return [
    element("h1", {}, "Categories of ", concept ? conceptLink(concept) : name),
    note("Each category lists what sets it apart: a value with its probability, unless that is 1, or a mean ± its deviation."),
    ...hierarchy.trees.map(treeSection),
  ];
}

function allHierarchies(data) {
  const list = data.hierarchies.length ? hierarchyTable(data) : note("There are none. “ubercrunch cluster” adds them.");
  return [element("h1", {}, "Hierarchies"), list];
}
