import { ask } from "../api.js";
import { card, empty, fill, h, streamLink, table } from "../dom.js";
import { count, moment, number } from "../format.js";

const MOST_ROWS = 200;

function events(all, nothing) {
  const rows = all.slice(-MOST_ROWS).reverse().map((event) => [
    h(`span.badge.${event.state}`, {}, event.state),
    streamLink(event.stream),
    event.name,
    h("span.muted", {}, event.message),
    number(event.value),
    moment(event.time),
  ]);
  if (!rows.length) return empty(nothing);
  const more = all.length > rows.length && h("p.muted", {}, `and ${count(all.length - rows.length)} earlier`);
  return [table(["State", "Stream", "Alert", "Condition", "Value", "Time"], rows, ".textual"), more];
}

export function alerts() {
  const [firing, recent] = [h("div"), h("div")];
  let shown = null;

  async function refresh() {
    if ((await ask("status")).alert_events === shown) return;
    const state = await ask("alerts");
    shown = state.last_number;
    fill(firing, events(state.firing, "Nothing is firing."));
    fill(recent, events(state.recent, "No events yet. Alerts are set in the daemon's settings file."));
  }
  return { title: "Alerts", nodes: [card("Firing", firing), card("Recent events", recent)], refresh };
}
