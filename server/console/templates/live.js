// Fetches the page again every few seconds, and says so when it cannot.
const FIRST_MS = 400, EVERY_MS = 2000, PATIENCE_MS = 8000;
const pulse = document.getElementById("pulse"), offline = document.getElementById("offline");
let updated = new Date();

// Changes only what differs, so that focus, selection, scrolling and a click under way are not lost.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeName !== fresh.nodeName || !fresh.attributes) return shown.replaceWith(fresh);
  for (const name of shown.getAttributeNames()) if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  const before = [...shown.childNodes], after = [...fresh.childNodes];
  after.forEach((node, place) => (place < before.length ? patch(before[place], node) : shown.append(node)));
  before.slice(after.length).forEach((node) => node.remove());
}

async function refresh() {
  const reply = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (reply.status === 401) return location.reload();
  if (!reply.ok) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const { href } = document.activeElement;
  patch(document.querySelector("main"), page.querySelector("main"));
  // A link can move, as the buttons do when the first posterior comes.
  if (href !== document.activeElement.href) [...document.links].find((link) => link.href === href)?.focus({ preventScroll: true });
  updated = new Date();
}

async function follow() {
  // The first look comes soon, since a change that was just confirmed takes a moment to show.
  for (let wait = FIRST_MS; ; wait = EVERY_MS) {
    pulse.hidden = Boolean(offline.textContent);
    await new Promise((resolve) => setTimeout(resolve, wait));
    if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    const stale = `This page is stale: the server has not answered since ${updated.toLocaleString()}. Still trying.`;
    const warning = await refresh().then(() => "", () => stale);
    if (offline.textContent !== warning) offline.textContent = warning;
  }
}

follow();
