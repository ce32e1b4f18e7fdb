import { ask, Failure } from "./api.js";
import { empty, h } from "./dom.js";
import { alerts } from "./views/alerts.js";
import { compare } from "./views/compare.js";
import { health } from "./views/health.js";
import { stream } from "./views/stream.js";
import { streams } from "./views/streams.js";

// A view takes the URL's parameters and gives { title, nodes, refresh, leave }.
const VIEWS = { streams, stream, compare, alerts, health };
const REFRESH_MS = 500;
const STATUS_MS = 2000;

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");
let view, timer, lastHeard;

function showConnection(failure) {
  const offline = failure?.code === "offline";
  document.body.classList.toggle("offline", offline);
  byId("connection").textContent = offline ? "Disconnected" : "Live";
  byId("banner").hidden = !failure || failure.code === "token";
  const since = lastHeard ? ` These figures are from ${lastHeard.toLocaleTimeString()}.` : "";
  byId("banner").textContent = offline ? `Disconnected: the daemon does not answer.${since} Trying again…` : (failure?.message ?? "");
  byId("login").hidden = failure?.code !== "token";
  main.hidden = failure?.code === "token";
  if (main.hidden) byId("login-reason").textContent = failure.message;
}

async function pollStatus() {
  try {
    const status = await ask("status");
    lastHeard = new Date();
    showConnection(status.healthy ? null : new Failure("storage", `Nothing can be stored: ${status.storage_failure}`));
    byId("firing").textContent = status.alerts_firing;
    byId("firing").hidden = !status.alerts_firing;
  } catch (failure) {
    showConnection(failure);
  }
}

async function refresh(current) {
  const started = performance.now();
  try {
    if (!document.hidden && !main.hidden) {
      await current.refresh();
      if (current === view && !current.nodes[0].isConnected) main.replaceChildren(...current.nodes);
    }
  } catch (failure) {
    if (!(failure instanceof Failure)) throw failure;
    if (["offline", "token"].includes(failure.code)) showConnection(failure);
    else if (current === view && failure.code !== "unavailable") main.replaceChildren(h("div.card", {}, empty(failure.message)));
  } finally {
    if (current === view) timer = setTimeout(refresh, Math.max(REFRESH_MS - (performance.now() - started), 100), current);
  }
}

function route() {
  const [path, query] = location.hash.slice(2).split("?");
  const name = Object.hasOwn(VIEWS, path) ? path : "streams";
  clearTimeout(timer);
  view?.leave?.();
  view = VIEWS[name](new URLSearchParams(query));
  document.title = `${view.title} · conjugated`;
  main.replaceChildren(...view.nodes);
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash.startsWith(`#/${name}`) ? "page" : null;
  refresh(view);
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
}

byId("theme").onclick = () => {
  localStorage.setItem("theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  setTheme(localStorage.getItem("theme"));
};
byId("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value);
  pollStatus();
};
addEventListener("keydown", (event) => {
  if (event.target.matches("input:not([type=checkbox]), select") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") {
    event.preventDefault();
    main.querySelector("input[type=search]")?.focus();
  } else if (/^[1-4]$/.test(event.key)) document.querySelectorAll("nav a")[event.key - 1].click();
});
addEventListener("hashchange", route);
setTheme(localStorage.getItem("theme"));
route();
pollStatus();
setInterval(() => document.hidden || pollStatus(), STATUS_MS);
