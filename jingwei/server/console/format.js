// Times, amounts and states, in words.

import { el } from "./dom.js";

const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
const relative = new Intl.RelativeTimeFormat("en", { style: "short" });

function fromNow(seconds) {
  const ahead = seconds - Date.now() / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(ahead) >= size) ?? [];
  if (unit) return relative.format(Math.round(ahead / size), unit);
  return ahead > 5 ? "within a minute" : "just now";
}

/** "5 min. ago", kept up to date. */
export function time(seconds) {
  const date = new Date(seconds * 1000);
  return el("time", { datetime: date.toISOString(), title: date.toLocaleString() }, fromNow(seconds));
}

setInterval(() => {
  for (const node of document.querySelectorAll("time")) {
    node.textContent = fromNow(Date.parse(node.dateTime) / 1000);
  }
}, 20_000);

export const count = (amount) => amount.toLocaleString("en", { maximumFractionDigits: amount < 100 ? 2 : 0 });

export const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);

export const words = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

const NO_COST_LIMIT = 1e9;
const RESOURCES = [
  "steps",
  "model_requests",
  "tool_calls",
  "corrections",
  "input_tokens",
  "output_tokens",
  "tool_output_bytes",
  "active_seconds",
];

/** The parts of a budget. Cost is one only where a limit has been set on it. */
export const limited = (limits) => (limits.cost < NO_COST_LIMIT ? [...RESOURCES, "cost"] : RESOURCES);

const STATES = {
  running: ["Working", "busy"],
  waiting: ["Waiting", "warn"],
  completed: ["Completed", "good"],
  stopped: ["Stopped", "bad"],
  cancelled: ["Cancelled", "plain"],
  // A call's states
  proposed: ["Proposed", "warn"],
  returned: ["Done", "good"],
  failed: ["Failed", "bad"],
  denied: ["Denied", "bad"],
  not_run: ["Not run", "plain"],
  unknown: ["Outcome unknown", "warn"],
};

export function badge(state) {
  const [label, tone] = STATES[state] ?? [words(state), "plain"];
  return el(`span.badge.${tone}`, label);
}
