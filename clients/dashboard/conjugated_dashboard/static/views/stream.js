import { ask } from "../api.js";
import { Chart } from "../charts.js";
import { card, fill, h, link, options, range, table, tile } from "../dom.js";
import { count, interval, number } from "../format.js";

const MOST_ROWS = 40;
const SLOW_MS = 1000; // For what the daemon itself keeps only once a second.

// One row for each single number: a vector's items, and a matrix's diagonal.
function scalars(estimate) {
  const keys = ["mle", "standard_error", "map", "mean"];
  return Object.entries(estimate.mle).flatMap(([name, mle]) => {
    const paths = !Array.isArray(mle) ? [[]] : mle.map((item, i) => (Array.isArray(item) ? [i, i] : [i]));
    return paths.map((path) => {
      const pick = (figure) => path.reduce((part, i) => part?.[i], figure) ?? null;
      const ends = estimate.interval[name]?.map(pick) ?? null;
      const figures = Object.fromEntries(keys.map((key) => [key, pick(estimate[key][name])]));
      return { name: name + path.map((i) => `[${i}]`).join(""), ...figures, ends, width: ends && ends[1] - ends[0] };
    });
  });
}

function parameterTable(estimate, all) {
  const labelled = estimate.model === "categorical";
  const rows = (labelled ? all.toSorted((a, b) => b.mean - a.mean) : all).slice(0, MOST_ROWS);
  const widest = Math.max(...rows.map((row) => row.ends?.[1] ?? row.mean ?? 0)) || 1;
  const cells = rows.map((row) => [
    h("span", { title: row.name }, row.name),
    ...(labelled ? [range(row.mean / widest, row.ends?.map((end) => end / widest))] : []),
    number(row.mle, row.width),
    number(row.standard_error),
    number(row.map, row.width),
    number(row.mean, row.width),
    interval(row.ends),
  ]);
  const headers = [...(labelled ? ["Label", ""] : ["Parameter"]), "MLE", "Std. error", "MAP", "Posterior mean", "95% interval"];
  return [table(headers, cells), all.length > rows.length && h("p.muted", {}, `and ${count(all.length - rows.length)} more`)];
}

export function stream(parameters) {
  const name = parameters.get("name") ?? "";
  let parameter = parameters.get("parameter");
  let slowDue = 0;
  let events = { firing: [], recent: [] };
  let drawn = null;

  const badges = h("span.bar");
  const choice = h("select", { ariaLabel: "Parameter", hidden: true });
  const [tiles, remarks, figures] = [h("div.tiles"), h("div.pair"), h("div")];
  const [belief, past] = [new Chart("Prior and posterior densities"), new Chart("The estimate over time", true)];
  choice.onchange = () => {
    [parameter, slowDue] = [choice.value, 0];
    history.replaceState(null, "", link("stream", { name, parameter }));
  };

  async function refreshBelief(rows) {
    const density = await ask("density", { streams: [name], parameter });
    const { prior, posterior } = density.streams[name];
    const lead = rows.find((row) => row.name === density.parameter) ?? {};
    options(choice, density.parameters, density.parameter);
    const series = [{ label: "Posterior", tone: "series-0", filled: true, values: posterior }];
    if (prior) series.push({ label: "Prior", tone: "muted", dashed: true, values: prior });
    const marks = [{ label: "MLE", tone: "series-1", x: lead.mle, dashed: true }, { label: "MAP", tone: "series-2", x: lead.map }];
    if (posterior) belief.draw(density.parameter, density.x, series, marks);
    else belief.say("There is no density yet: it needs more data, or data that varies.");
    return density.parameter;
  }

  async function refreshPast(shown) {
    const [line, alerts] = await Promise.all([ask("history", { stream: name, parameter: shown }), ask("alerts", { stream: name })]);
    events = alerts;
    if (!line.time.length) return past.say("No history is kept for this stream.");
    const hasMean = line.mean.some((figure) => figure !== null);
    const tones = { firing: "bad", cleared: "good", changed: "warn" };
    const series = [
      { label: hasMean ? "Mean" : "MAP", tone: "series-0", values: hasMean ? line.mean : line.map },
      { label: "2.5%", tone: "series-0", edge: true, values: line.low },
      { label: "97.5%", tone: "series-0", edge: true, values: line.high },
      { label: "MLE", tone: "series-1", dashed: true, values: line.mle },
    ];
    past.draw("Time", line.time, series, alerts.recent.slice(-12).map((event) => ({ label: event.state, tone: tones[event.state], x: event.time, dashed: true })));
  }

  async function refresh() {
    const estimate = await ask("query", { stream: name });
    const rows = scalars(estimate);
    const state = () => JSON.stringify([estimate, parameter, document.documentElement.dataset.theme]);
    if (drawn?.state !== state()) drawn = { state: state(), parameter: await refreshBelief(rows) };
    const lead = rows.find((row) => row.name === drawn.parameter) ?? {};
    fill(
      tiles,
      tile("Observations", count(estimate.count)),
      tile("Weight", number(estimate.weight)),
      tile(`MLE of ${drawn.parameter ?? "…"}`, number(lead.mle, lead.width)),
      tile("MAP", number(lead.map, lead.width)),
      tile("95% credible interval", interval(lead.ends), ".wide"),
    );
    const texts = [...estimate.notes, ...new Set(Object.values(estimate.undefined).map((reason) => `Where a figure is missing: ${reason}`))];
    fill(remarks, texts.map((text) => h("p.note", {}, `${text}.`)));
    remarks.hidden = !texts.length;
    fill(figures, parameterTable(estimate, rows));
    if (performance.now() >= slowDue) {
      slowDue = performance.now() + SLOW_MS - 100;
      await refreshPast(drawn.parameter);
    }
    fill(badges, events.firing.map((event) => h("span.badge.firing", { title: event.message }, `${event.name} is firing`)), h("span.badge", {}, estimate.model));
  }

  const charts = h("div.pair", {}, card("Prior and posterior", belief.element), card("Estimate over time, with its 95% band", past.element));
  const nodes = [h("div.bar", {}, h("h1.grow", {}, name), badges, choice), tiles, charts, card("Estimates", figures), remarks];
  return { title: name, nodes, refresh, leave: () => [belief, past].forEach((chart) => chart.destroy()) };
}
