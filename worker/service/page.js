// Ids and titles reach the page only as text nodes and attribute values, never as markup.

const REFRESH_MS = 1000;
const STALE_SECONDS = 5;

const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function ofKind(kind, made) {
  made.dataset.kind = kind;
  return made;
}

async function ask(route, query) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`v1/${route}`, {
    method: "POST",
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    body: JSON.stringify(query),
  });
  const answer = await response.json();
  byId("login").hidden = response.status !== 401;
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

const shelf = (title, role, route, query) => ({ title, role, route, query: { ...query, parts: true } });
const TRENDING = shelf("Trending", "dst", "recommend", {});

function shelvesOf({ src, dst }) {
  if (src) {
    return [
      { title: "Latest events", route: "history", query: { src } },
      shelf("For this user", "dst", "recommend", { src }),
      shelf("Again", "dst", "recommend", { src, seen: "only" }),
      TRENDING,
    ];
  }
  if (dst) {
    return [
      shelf("Chosen together", "dst", "together", { id: [dst] }),
      shelf("Similar", "dst", "similar", { id: dst }),
      shelf("For a visitor on this page", "dst", "recommend", { context: [dst] }),
      shelf("Audience", "src", "audience", { id: dst }),
    ];
  }
  return [{ title: "Latest users", route: "status", query: {} }, TRENDING];
}

function link(role, { id, title }) {
  return element("a", { href: `#${new URLSearchParams({ [role]: id })}`, title: id }, title ?? id);
}

function nodeRow(node) {
  const words = node.role === "src" ? [`user, last event ${moment(node.ts)}`] : node.tags;
  const state = element("small", { className: "sold-out" }, node.available ? "" : "unavailable");
  const about = element("small", {}, words.join(", ") || "item");
  return element("li", {}, link(node.role, node), state, about);
}

function itemRow(role, item) {
  const parts = Object.entries(item.parts);
  const title = parts.map(([kind, value]) => `${kind} ${value.toFixed(2)}`).join("\n");
  const bar = element("span", { className: "bar", title });
  for (const [kind, value] of parts.filter(([kind, value]) => kind !== "base" && value > 0)) {
    bar.appendChild(ofKind(kind, element("span", {}))).style.flex = `${1000 * value} 0 0`;
  }
  const score = element("span", { className: "score", title }, item.score.toFixed(2));
  const reason = ofKind(item.reason.kind, element("small", { className: "reason" }, item.reason.text));
  return element("li", {}, link(role, item), score, reason, bar);
}

async function section({ title, role, route, query }) {
  let body;
  try {
    const answer = await ask(route, query);
    const rows = (answer.items ?? answer.latest).map((one) => (role ? itemRow(role, one) : nodeRow(one)));
    body = rows.length ? element("ol", {}, ...rows) : element("p", { className: "note" }, "None yet.");
  } catch (error) {
    body = element("p", { className: "note" }, error.message);
  }
  return element("section", { ariaLabel: title }, element("h2", {}, title), body);
}

function moment(ts) {
  const age = Date.now() / 1000 - ts;
  if (age >= 0 && age < 120) return `${Math.round(age)} s ago`;
  return `${new Date(1000 * ts).toISOString().slice(0, 19).replace("T", " ")} UTC`;
}

async function describe({ src, dst }, status) {
  if (!(src || dst)) {
    const [users, items] = ["src", "dst"].map((role) => (status.counts[role] ?? 0).toLocaleString("en"));
    const seen = status.seen === "skip" ? "left out" : "offered again";
    return [`${users} users and ${items} items`, `By default, what a user has seen is ${seen}.`];
  }
  const { items } = await ask("search", { text: src || dst, k: 2 });
  const node = items.find(({ role, id }) => id === (src || dst) && role === (src ? "src" : "dst"));
  if (!node) return [src || dst, "Nothing is published for this id."];
  const facts = [src ? "User" : `Item ${dst}`, ...node.tags, `last event ${moment(node.ts)}`];
  return [node.title ?? node.id, [...facts, ...(node.available ? [] : ["unavailable"])].join(" · ")];
}

// Only what has changed is replaced, so that a click, the focus and a tooltip survive a refresh.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  const alike = old.cloneNode().isEqualNode(fresh.cloneNode());
  if (!alike || old.childNodes.length !== fresh.childNodes.length) return old.replaceWith(fresh);
  [...fresh.childNodes].forEach((child, place) => patch(old.childNodes[place], child));
}

async function refresh() {
  const hash = location.hash;
  const subject = Object.fromEntries(new URLSearchParams(hash.slice(1)));
  try {
    const status = await ask("status", { k: 1 });
    const [[title, facts], ...sections] = await Promise.all([
      describe(subject, status),
      ...shelvesOf(subject).map(section),
    ]);
    if (hash !== location.hash) return;
    const latest = status.latest.length ? ` · latest event ${moment(status.latest[0].ts)}` : "";
    byId("name").textContent = status.name;
    byId("freshness").textContent = `at most ${status.staleness.toFixed(1)} s behind the topic${latest}`;
    byId("freshness").className = status.staleness > STALE_SECONDS ? "stale" : "";
    byId("subject").textContent = title;
    byId("facts").textContent = facts;
    patch(byId("shelves"), element("div", { id: "shelves" }, ...sections));
    byId("trouble").hidden = true;
  } catch (error) {
    Object.assign(byId("trouble"), { textContent: `No answer: ${error.message}`, hidden: !byId("login").hidden });
    Object.assign(byId("freshness"), { textContent: "not updating", className: "stale" });
  }
}

async function find() {
  const text = byId("text").value.trim();
  const { items } = text ? await ask("search", { text }).catch(() => ({})) : {};
  if (text !== byId("text").value.trim()) return;
  const rows = items?.length ? items.map(nodeRow) : [element("li", { className: "note" }, "Nothing found.")];
  byId("found").replaceChildren(...rows);
  byId("found").hidden = !items;
}

function closeFinder() {
  byId("text").value = "";
  byId("found").hidden = true;
}

let typing;
byId("text").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(find, 150);
});
byId("finder").addEventListener("submit", async (event) => {
  event.preventDefault();
  await find();
  if (!byId("found").hidden) byId("found").querySelector("a")?.click();
});
byId("found").addEventListener("click", closeFinder);
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  refresh();
});
window.addEventListener("hashchange", refresh);

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resume) => setTimeout(resume, REFRESH_MS));
}
