// What the page shows is held in its address's query, so that every view has a link.

const listeners = [];

export const address = () => Object.fromEntries(new URLSearchParams(location.search));

export const query = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value));

export const link = (fields) => `./?${query(fields)}`.replace(/\?$/, "");

export function onAddress(listener) {
  listeners.push(listener);
}

function announce() {
  for (const listener of listeners) listener();
}

export function go(href) {
  if (new URL(href, location).href !== location.href) history.pushState({ from: location.href }, "", href);
  announce();
}

export function replace(href) {
  history.replaceState(history.state, "", href);
  announce();
}

// Steps back if that leads to `href`, so that the Back button does not undo it.
export function returnTo(href) {
  const from = history.state?.from;
  if (from && new URL(from).search === new URL(href, location).search) history.back();
  else replace(href);
}

// A link to nowhere is a disabled one.
export function point(anchor, fields, isCurrent = false) {
  if (fields) anchor.setAttribute("href", link(fields));
  else anchor.removeAttribute("href");
  anchor.ariaCurrent = isCurrent ? "true" : null;
}

addEventListener("popstate", announce);
document.addEventListener("click", (event) => {
  const anchor = event.target.closest("a[href^='./']");
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(anchor.href);
  if (!address().object) scrollTo(0, 0);
});
