// Labels, names and errors come from outside, so they are only ever added as text nodes.

export const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export function say(id, text, tone = "") {
  // A screen reader announces every change.
  if (byId(id).textContent !== text) byId(id).textContent = text;
  byId(id).className = tone;
}

// Keeps the children that are unchanged, so that a poll does not clear selected text.
export function update(parent, children) {
  if (parent.children.length !== children.length) return parent.replaceChildren(...children);
  children.forEach((child, index) => {
    if (!child.isEqualNode(parent.children[index])) parent.children[index].replaceWith(child);
  });
}

export const percent = (share) => `${Math.round(100 * share)}%`;
