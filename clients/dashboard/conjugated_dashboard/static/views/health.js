import { ask } from "../api.js";
import { Chart } from "../charts.js";
import { card, fill, h, table, tile } from "../dom.js";
import { bytes, compact, count, duration } from "../format.js";

const COUNTERS = {
  observations: "Observations applied",
  refused: "Observations refused",
  repeats: "Repeats not applied again",
  pushes_dropped: "Pushes dropped",
  pushes_refused: "Pushes refused",
  malformed: "Malformed requests",
  commits: "Commits",
  snapshots: "Snapshots",
  commit_failures: "Failed commits",
  internal_errors: "Internal errors",
};

export function health() {
  const [tiles, counters, about] = [h("div.tiles"), h("div"), h("div")];
  const chart = new Chart("Observations a second", true);
  let points = [];
  let before = null;

  async function refresh() {
    const status = await ask("status");
    const seconds = before && status.uptime_seconds - before.uptime_seconds;
    if (seconds > 0) points = [...points.slice(-240), [Date.now() / 1000, (status.observations - before.observations) / seconds]];
    before = status;
    fill(
      tiles,
      tile("Storage", h(status.healthy ? "span.good" : "span.bad", {}, status.healthy ? "Healthy" : "Failing")),
      tile("Observations a second", points.length ? compact(Math.round(points.at(-1)[1])) : "–"),
      tile("Streams", count(status.streams)),
      tile("Producers", count(status.producers)),
      tile("On disk", bytes(status.disk_bytes)),
      tile("Up for", duration(status.uptime_seconds)),
    );
    if (points.length < 2) chart.say("Measuring…");
    else chart.draw("Time", points.map(([time]) => time), [{ label: "Observations a second", tone: "series-0", filled: true, values: points.map(([, rate]) => rate) }]);
    fill(counters, table(["Counter", "Total"], Object.entries(COUNTERS).map(([key, label]) => [label, count(status[key])])));
    fill(about, table(["Setting", "Value"], [["version", status.version], ["sync", status.sync], ...Object.entries(status.endpoints)]));
  }
  const nodes = [tiles, card("Ingest", chart.element), h("div.pair", {}, card("Since the start", counters), card("This daemon", about))];
  return { title: "Health", nodes, refresh, leave: () => chart.destroy() };
}
