// Building the page. Strings become text nodes, so nothing that a person or a model wrote is ever markup.

/** `el("a.nav", {href}, "Inbox")`. Children that are null, false or "" are left out. */
export function el(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  fill(node, ...rest);
  return node;
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

/** The server renders Markdown, and escapes any HTML in it. */
export function markdown(html = "") {
  const node = el("div.markdown", { dir: "auto" });
  node.innerHTML = html;
  return node;
}

/**
 * Make `parent` show `items`, each `{key, data, draw}`. A child whose data has not changed is left
 * alone, so that an update does not take away a selection, the focus or a half-written answer.
 */
export function reconcile(parent, items) {
  const present = new Map([...parent.children].map((node) => [node.itemKey, node]));
  const wanted = items.map(({ key, data, draw }) => {
    const version = JSON.stringify(data);
    const old = present.get(key);
    if (old?.itemVersion === version) return old;
    const node = Object.assign(draw(data), { itemKey: key, itemVersion: version });
    const folds = node.querySelectorAll("details");
    old?.querySelectorAll("details").forEach((fold, at) => folds[at]?.toggleAttribute("open", fold.open));
    return node;
  });
  const kept = new Set(wanted);
  for (const node of present.values()) if (!kept.has(node)) node.remove();
  let next = parent.firstElementChild;
  for (const node of wanted) {
    if (node === next) next = next.nextElementSibling;
    else parent.insertBefore(node, next);
  }
}

const ICONS = {
  attach: "M20 11.5l-8 8a5 5 0 01-7-7l8.5-8.5a3.3 3.3 0 014.7 4.7L10 17a1.7 1.7 0 01-2.4-2.4L15 7.2",
  check: "M5 12.5l4.5 4.5L19 7.5",
  close: "M6 6l12 12M18 6L6 18",
  external: "M14 5h5v5M19 5l-8 8M10 6H6v12h12v-4",
  inbox: "M4 13l2.5-8h11L20 13v6H4zM4 13h5l1 2.5h4l1-2.5h5",
  menu: "M4 7h16M4 12h16M4 17h16",
  plus: "M12 5v14M5 12h14",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M8 8h8v8H8z",
};

export function icon(name) {
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(namespace, "path")).setAttribute("d", ICONS[name]);
  return svg;
}

export function fold(summary, ...content) {
  return el("details.fold", el("summary", summary), el("div.folded", content));
}

export function emptyState(picture, title, text) {
  return el("div.empty", picture, el("h2", title), el("p", text));
}
