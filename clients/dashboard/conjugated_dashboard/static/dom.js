// Everything on the page is built here, from nodes and text: names and labels never pass through HTML.

export function h(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties)) {
    if (key === "style") for (const rule of Object.entries(value)) element.style.setProperty(...rule);
    else if (key.includes("-")) element.setAttribute(key, value);
    else element[key] = value;
  }
  element.append(...children.flat().filter((child) => child !== null && child !== undefined && child !== false));
  return element;
}

// Changes only what differs, so that focus, selection and a click in progress survive a refresh.
export function fill(parent, ...children) {
  patch(parent, h("div", {}, ...children));
}

function patch(parent, model) {
  const fresh = [...model.childNodes];
  fresh.forEach((node, position) => {
    const held = parent.childNodes[position];
    if (!held) parent.append(node);
    else if (held.nodeName !== node.nodeName) held.replaceWith(node);
    else if (node.nodeType === Node.TEXT_NODE) {
      if (held.data !== node.data) held.data = node.data;
    } else {
      for (const name of held.getAttributeNames()) if (!node.hasAttribute(name)) held.removeAttribute(name);
      for (const { name, value } of node.attributes) {
        if (name === "style") held.style.cssText = value;
        else if (held.getAttribute(name) !== value) held.setAttribute(name, value);
      }
      if (node.type === "checkbox") held.checked = node.checked;
      patch(held, node);
    }
  });
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
}

export function link(view, parameters = {}) {
  const pairs = Object.entries(parameters).flatMap(([key, value]) => [value].flat().map((item) => [key, item]));
  const query = new URLSearchParams(pairs.filter(([, value]) => value));
  return `#/${view}${query.size ? `?${query}` : ""}`;
}

export const streamLink = (name) => h("a", { href: link("stream", { name }), title: name }, name);
export const card = (title, ...children) => h("section.card", {}, h("h2", {}, title), ...children);
export const empty = (text) => h("p.empty", {}, text);
export const tile = (label, value, kind = "") => h(`div.card.tile${kind}`, {}, h("span", {}, label), h("strong", {}, value));

export function table(headers, rows, kind = "") {
  const head = h("thead", {}, h("tr", {}, headers.map((header) => h("th", { scope: "col" }, header))));
  const body = h("tbody", {}, rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell)))));
  return h("div.scrolls", {}, h(`table${kind}`, {}, head, body));
}

// A bar up to `value`, with whiskers for an interval; all are shares of the full width.
export function range(value, interval, tone) {
  const percent = (share) => `${100 * (share ?? 0)}%`;
  const whiskers = interval && h("b", { style: { left: percent(interval[0]), width: percent(interval[1] - interval[0]) } });
  return h("div.range", tone ? { style: { "--tone": tone } } : {}, h("i", { style: { width: percent(value) } }), whiskers);
}

export function options(select, names, chosen) {
  fill(select, names.map((name) => h("option", { value: name }, name)));
  if (select.value !== chosen && document.activeElement !== select) select.value = chosen;
  select.hidden = names.length < 2;
}
