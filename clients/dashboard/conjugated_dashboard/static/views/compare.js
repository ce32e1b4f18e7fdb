import { ask } from "../api.js";
import { Chart, seriesTone } from "../charts.js";
import { card, empty, fill, h, link, options, range, streamLink, table } from "../dom.js";
import { change, interval, number, percent } from "../format.js";

const MOST_CURVES = 6;

export function compare(parameters) {
  const listed = parameters.getAll("stream");
  const state = { stream: listed, pattern: parameters.get("pattern"), parameter: parameters.get("parameter"), best: parameters.get("best"), baseline: parameters.get("baseline") };
  const go = (changes) => (location.hash = link("compare", { ...state, ...changes }));

  const pattern = h("input", { type: "search", value: state.pattern ?? "", placeholder: "A glob, such as checkout.*", ariaLabel: "Streams to compare" });
  const parameter = h("select", { ariaLabel: "Parameter", hidden: true, onchange: () => go({ parameter: parameter.value }) });
  const baseline = h("select", { hidden: true, onchange: () => go({ baseline: baseline.value }) });
  const best = h("select", { ariaLabel: "What is best", onchange: () => go({ best: best.value }) }, h("option", { value: "max" }, "Highest is best"), h("option", { value: "min" }, "Lowest is best"));
  best.value = state.best === "min" ? "min" : "max";
  const onsubmit = (event) => (event.preventDefault(), go({ pattern: pattern.value, stream: [], parameter: null, baseline: null }));
  const form = h("form.bar", { onsubmit }, pattern, h("button", {}, "Compare"), h("span.grow"), parameter, best, h("label", {}, "Baseline", baseline));
  const results = h("div");
  const chart = new Chart("The streams' posterior densities");
  const curves = Object.assign(card("Posteriors", chart.element), { hidden: true });

  async function load() {
    const streams = listed.length ? listed : state.pattern;
    const first = (await ask("overview", { pattern: streams, limit: 1 })).rows[0];
    const asked = { parameter: state.parameter ?? first?.parameters[0]?.name };
    const found = await ask("compare", { streams, ...asked, best: best.value, baseline: state.baseline });
    const names = Object.keys(found.p_best);
    const ranked = names.toSorted((a, b) => found.p_best[b] - found.p_best[a]);
    const drawn = names.filter((name) => ranked.indexOf(name) < MOST_CURVES);
    const density = await ask("density", { streams: drawn, ...asked });
    const tone = (name) => `var(--${drawn.includes(name) ? seriesTone(drawn.indexOf(name)) : "muted"})`;
    const rows = ranked.slice(0, 100).map((name) => {
      const [difference, lift] = name === found.baseline ? [] : [found.difference[name], found.lift[name]];
      return [
        [h("span.swatch", { style: { "--tone": tone(name) } }), streamLink(name)],
        h("strong", {}, percent(found.p_best[name])),
        range(found.p_best[name], null, tone(name)),
        number(found.expected_loss[name] === null ? null : Number(found.expected_loss[name].toPrecision(2))),
        difference ? number(difference.median) : h("span.badge", {}, "baseline"),
        change(lift?.median ?? null),
        interval(lift?.interval, change),
      ];
    });
    fill(results, table(["Stream", "P(best)", "", "Expected loss", "Difference", "Lift", "95% interval of lift"], rows));
    options(parameter, density.parameters, density.parameter);
    options(baseline, names, found.baseline);
    curves.hidden = false;
    chart.draw(density.parameter, density.x, drawn.map((name, position) => ({ label: name, tone: seriesTone(position), filled: true, values: density.streams[name].posterior ?? [] })));
  }

  async function refresh() {
    if (!listed.length && !state.pattern) return fill(results, empty("Enter a glob above, or tick two or more streams in the list."));
    try {
      await load();
    } catch (failure) {
      if (!["refused", "over_limit", "unknown_stream"].includes(failure.code)) throw failure;
      curves.hidden = true;
      fill(results, empty(`${failure.message}.`));
    }
  }
  return { title: "Compare", nodes: [form, card("Which is best?", results), curves], refresh, leave: () => chart.destroy() };
}
