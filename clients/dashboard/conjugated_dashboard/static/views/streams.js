// The list holds only the rows in sight; the daemon searches, sorts and pages.
import { ask } from "../api.js";
import { empty, fill, h, link, streamLink } from "../dom.js";
import { compact, count, interval, number } from "../format.js";

const ROW = 40;
const SPARE_ROWS = 15;
const TALLEST = 8e6; // Browsers cap an element's height, so beyond this the scroll bar is scaled.
const COLUMNS = { stream: "Stream", model: "Model", count: "Count", estimate: "MLE" };

export function streams(parameters) {
  const state = { search: parameters.get("search") ?? "", sort: parameters.get("sort"), descending: parameters.has("descending") };
  if (!Object.hasOwn(COLUMNS, state.sort)) state.sort = "stream";
  const chosen = new Set();
  let page = { total: null, rows: [], offset: 0 };
  let current = 0;
  let loading = null;

  const search = h("input", { type: "search", value: state.search, maxLength: 250, placeholder: "Search, or a glob such as api.*  ( / )", ariaLabel: "Search streams" });
  const total = h("span.muted.grow");
  const compare = h("a.button", { hidden: true });
  const head = h("div.row.head", { role: "row" });
  const shown = h("div", { role: "rowgroup" });
  const spacer = h("div");
  const viewport = h("div.viewport", { tabIndex: 0, ariaLabel: "Streams: arrows move, Enter opens, Space selects" }, h("div.window", {}, shown), spacer);
  const list = h("div.card.list", { role: "table" }, head, viewport);

  const inSight = () => viewport.clientHeight / ROW;
  const rowsPerPixel = () => Math.max(page.total - inSight(), 0) / Math.max(spacer.offsetHeight - viewport.clientHeight, 1);
  const top = () => viewport.scrollTop * rowsPerPixel();

  function row(position) {
    const held = page.rows[position - page.offset];
    if (!held) return h("div.row");
    const lead = held.parameters[0] ?? {};
    const cells = [
      h("input", { type: "checkbox", value: held.stream, checked: chosen.has(held.stream), tabIndex: -1, ariaLabel: `Select ${held.stream}` }),
      [Object.assign(streamLink(held.stream), { tabIndex: -1 }), held.firing && h("span.badge.firing", {}, "firing")],
      h("span.badge", {}, held.model),
      compact(held.count),
      [h("small", {}, lead.name), number(lead.mle, lead.high - lead.low)],
      h("span.muted", {}, interval([lead.low ?? null, lead.high ?? null])),
    ];
    return h(position === current ? "div.row.current" : "div.row", { role: "row" }, cells.map((cell) => h("div", { role: "cell" }, cell)));
  }

  function render() {
    spacer.style.height = `${Math.min(page.total * ROW, TALLEST)}px`;
    const first = Math.floor(top() + 1e-6);
    const size = Math.max(Math.min(Math.ceil(inSight()) + 1, page.total - first), 0);
    shown.style.transform = `translateY(${(first - top()) * ROW}px)`;
    const nothing = state.search ? "No stream matches." : "No streams yet. Try: conjugated observe my.stream 1 2 3";
    fill(shown, page.total === 0 ? empty(nothing) : Array.from({ length: size }, (_, step) => row(first + step)));
    total.textContent = page.total === null ? "" : `${count(page.total)} stream${page.total === 1 ? "" : "s"}`;
    Object.assign(compare, { hidden: chosen.size < 2, textContent: `Compare ${chosen.size}`, href: link("compare", { stream: [...chosen] }) });
    const sorters = Object.entries(COLUMNS).map(([key, label]) => {
      const order = key === state.sort ? { "aria-sort": state.descending ? "descending" : "ascending" } : {};
      return h("div", { role: "columnheader", ...order }, h("button", { value: key }, label));
    });
    fill(head, h("div"), sorters, h("div", { role: "columnheader" }, "95% interval"));
  }

  const wanted = () => ({ ...state, offset: Math.max(Math.floor(top()) - SPARE_ROWS, 0), limit: Math.min(Math.ceil(inSight()) + 2 * SPARE_ROWS, 200) });

  // One request at a time; if the user moved on meanwhile, the next follows at once.
  function refresh() {
    loading ??= (async () => {
      for (let asked = null; JSON.stringify(asked) !== JSON.stringify(wanted()) && (!asked || list.isConnected); ) {
        asked = wanted();
        page = { ...(await ask("browse", asked)), offset: asked.offset };
        render();
      }
    })().finally(() => (loading = null));
    return loading;
  }
  const refreshSoon = () => refresh().catch(() => {}); // The regular refresh reports failures.

  function change(changes) {
    Object.assign(state, changes);
    history.replaceState(null, "", link("streams", { ...state, sort: state.sort !== "stream" && state.sort }));
    viewport.scrollTop = current = 0;
    refreshSoon();
  }

  function toggle(name) {
    if (!chosen.delete(name)) chosen.add(name);
    render();
  }

  search.oninput = () => change({ search: search.value });
  search.onkeydown = (event) => {
    if (!["ArrowDown", "Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    viewport.focus();
  };
  head.onclick = ({ target: { value } }) => value && change({ sort: value, descending: value === state.sort ? !state.descending : ["count", "estimate"].includes(value) });
  shown.onchange = (event) => toggle(event.target.value);
  viewport.onscroll = () => (render(), refreshSoon());
  viewport.onkeydown = (event) => {
    const leap = Math.floor(inSight());
    const step = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: leap, PageUp: -leap, Home: -Infinity, End: Infinity }[event.key];
    const name = page.rows[current - page.offset]?.stream;
    if (event.target !== viewport) return;
    if (step) {
      current = Math.max(Math.min(current + step, page.total - 1), 0);
      const first = Math.min(Math.max(top(), current + 1 - inSight()), current);
      viewport.scrollTop = Math.round(first / (rowsPerPixel() || 1));
      render();
    } else if (event.key === "Enter" && name) location.hash = link("stream", { name });
    else if (event.key === " " && name) toggle(name);
    else return;
    event.preventDefault();
  };
  return { title: "Streams", nodes: [h("div.bar", {}, search, total, compare), list], refresh };
}
