// Shows the view that the address names.

const main = document.querySelector("main");
const searchBox = document.querySelector("#search");

function viewAt(data, address) {
  if (address.has("concept")) return conceptView(data, address.get("concept"), address.get("with"));
  if (address.get("search")) return search(data, address.get("search"));
  if (address.has("hierarchy")) return hierarchyView(data, address.get("hierarchy"));
  if (address.has("hierarchies")) return allHierarchies(data);
  if (address.has("tiers")) return tiers(data);
  return address.has("concepts") ? allConcepts(data) : overview(data);
}

// Names are full of "+", which stands for itself here.
const currentAddress = () => new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));

let shown = Promise.resolve();

// Views may wait for data, so they queue up: the last one asked for is the one that stays.
const show = (data) => (shown = shown.then(() => render(data)).catch(reportError));

async function render(data) {
  main.replaceChildren(...(await viewAt(data, currentAddress())).filter(Boolean));
  document.title = `${main.firstChild.textContent} · ubercrunch`;
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash === location.hash ? "page" : null;
  scrollTo(0, 0);
}

function follow(data) {
  searchBox.value = currentAddress().get("search") ?? "";
  show(data);
}

function listen(data) {
  addEventListener("hashchange", () => {
    main.focus({ preventScroll: true });
    follow(data);
  });
  searchBox.oninput = () => {
    // A search is one step of the history, however many keys it takes.
    const step = currentAddress().has("search") ? "replaceState" : "pushState";
    history[step](null, "", searchAddress(searchBox.value.trim()));
    show(data);
  };
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const isTyping = event.target === searchBox;
    if (!isTyping && event.key === "/") searchBox.select();
    else if (isTyping && event.key === "Enter") shown.then(() => main.querySelector("td a")?.click());
    else if (isTyping && event.key === "ArrowDown") shown.then(() => main.querySelector("a")?.focus());
    else return;
    event.preventDefault();
  });
  document.querySelector("#theme").onclick = () => {
    const { style } = document.body;
    const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = document.documentElement.style.colorScheme = isDark ? "light" : "dark";
  };
}

const data = await summary();
if (!data.hierarchies.length) document.querySelector('a[href="#hierarchies"]').remove();
listen(data);
follow(data);
