export const byId = (id) => document.getElementById(id);

/** Strings among the children become text nodes, so nothing that a caller or a model says is ever parsed. */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** Tells screen readers, and nobody else. */
export function announce(text) {
  const line = byId("announcer").appendChild(element("p", "", text));
  setTimeout(() => line.remove(), 10_000);
}
