// One Task, step by step: what the model was sent, what it decided, and what that cost.

import { get, refresher, sessionPath } from "./api.js";
import { el, fill, fold, icon, reconcile } from "./dom.js";
import { callFold, reasoningFold } from "./entries.js";
import { badge, count, duration, limited, time, words } from "./format.js";
import { sessionHref, sessionTabs } from "./links.js";

const DECISIONS = { final: "Answered", ask_user: "Asked a question", call_tool: "Called", call_tools: "Called", mistake: "Made a mistake" };
const WHILE_RUNNING_MS = 1000;

export function runView(shell, session, task) {
  const summary = el("div.log");
  const steps = el("ol.steps");
  const refresh = refresher(shell.signal, load, shell.showError);
  let timer;

  async function load() {
    const run = await get(sessionPath(session, `run?${new URLSearchParams(task ? { task } : {})}`));
    if (shell.signal.aborted) return;
    shell.showError(null);
    shell.setHeader(run.session.title, sessionTabs(session, "run", shell.person));
    const { tasks, report, temporal_url } = run;
    reconcile(summary, [
      ...(tasks.length > 1 ? [{ key: "tasks", data: { tasks, shown: report.task_id }, draw: taskPicker }] : []),
      { key: "report", data: { report, temporal_url }, draw: reportCard },
    ]);
    const running = report.status === "running";
    const item = (step, at) => ({ key: step.key, data: { ...step, number: at + 1, running }, draw: stepCard });
    reconcile(steps, run.steps.map(item));
    clearTimeout(timer);
    if (running) timer = setTimeout(refresh, WHILE_RUNNING_MS);
  }

  function taskPicker({ tasks, shown }) {
    const option = ({ task_id, title }, at) =>
      el("option", { value: task_id, selected: task_id === shown }, `${at + 1}. ${title}`);
    const onchange = (event) => (location.hash = `${sessionHref(session, "run")}/${event.target.value}`);
    return el("label", "Task", el("select", { onchange }, tasks.map(option)));
  }

  function stepCard(step) {
    const names = step.calls.map((call) => call.name).join(", ");
    const undecided = step.error ? "No usable reply" : step.running ? "Waiting for the model" : "Cut off";
    const tokens = `${count(step.usage.input_tokens)} tokens in · ${count(step.usage.output_tokens)} out`;
    const facts = step.seconds === null ? [] : [duration(step.seconds), tokens];
    const decision = step.decision ? `${DECISIONS[step.decision] ?? words(step.decision)} ${names}` : undecided;
    return el(
      "li.card",
      el("header", el("span.number", String(step.number)), el("h3", decision), el("span.when", facts.join(" · "))),
      step.error && el("p.error", step.error),
      step.text && el("p.text", { dir: "auto" }, step.text),
      promptFold(step),
      step.reasoning && reasoningFold(step.reasoning),
      step.calls.map((call) => callFold(session, call)),
      el("p.hint", `${step.agent} · ${step.model} · `, time(step.at)),
    );
  }

  /** Each prompt holds the whole conversation, so it is fetched only when it is opened. */
  function promptFold(step) {
    const content = el("div.prompt");
    const node = fold("Prompt", content);
    node.addEventListener("toggle", async () => {
      if (!node.open) return;
      try {
        const prompt = await get(sessionPath(session, `prompt?${new URLSearchParams({ step: step.key })}`));
        const part = (title, text) => el("div", el("h4", title), el("pre", { tabindex: 0 }, text));
        fill(content, prompt.messages.map(({ role, text }) => part(role, text)), part("constraint", prompt.constraint));
      } catch (problem) {
        fill(content, el("p.error", problem.message));
      }
    });
    return node;
  }

  shell.setHeader("");
  shell.show(el("div.scroll", el("div.column", summary, steps)));
  refresh();
  return { session, refresh };
}

function reportCard({ report, temporal_url }) {
  const meter = (name) =>
    el(
      "label.meter",
      el("span", words(name)),
      el("span", el("b", count(report.usage[name])), ` of ${count(report.limits[name])}`),
      el("progress", { value: report.usage[name], max: report.limits[name] || 1 }),
    );
  const link = el("a.when", { href: temporal_url, target: "_blank", rel: "noopener" }, "Open in Temporal", icon("external"));
  const reason = report.stop_reason ?? report.pending?.kind;
  return el(
    "section.card",
    { "aria-label": "Outcome and budget" },
    el("header", badge(report.status), el("h3", reason ? words(reason) : report.agent), temporal_url && link),
    report.message && el("p", report.message),
    report.business_verified && el("p", `Verified: ${report.evidence}`),
    report.notices.map((notice) => el("p.warning", notice)),
    el("div.meters", limited(report.limits).map(meter)),
  );
}
