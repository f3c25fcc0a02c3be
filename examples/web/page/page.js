// The Session's name is in the address, so a reload finds a Turn that still runs or waits.
const returning = Boolean(location.hash);
if (!returning) history.replaceState(null, "", `#${crypto.randomUUID()}`);
const session = `/sessions/${encodeURIComponent(location.hash.slice(1))}`;
const [log, choices, compose, input] = ["#log", "#choices", "#compose", "input"].map(
  (selector) => document.querySelector(selector),
);
const WAITS = {
  approval: ["Allow", { approve: "Approve", deny: "Deny" }],
  review: ["A worker was lost. Did this happen:", { executed: "It did", not_executed: "It did not" }],
};
let pending = null;
let draft = null;

// Text only ever enters the page as text, so nothing that a model or a tool says can become markup.
function say(kind, text) {
  const line = Object.assign(document.createElement("p"), { className: kind, textContent: text });
  log.append(line);
  line.scrollIntoView();
  return line;
}

function ended(report) {
  pending = report.pending;
  choices.replaceChildren();
  if (report.status === "completed") return say("agent", report.text);
  if (!pending) return say("error", report.message);
  if (pending.kind === "question") return say("wait", pending.question);
  const [question, labels] = WAITS[pending.kind];
  say("wait", `${question} ${pending.tool} ${JSON.stringify(pending.arguments)}?`);
  for (const [kind, textContent] of Object.entries(labels)) {
    const onclick = () => follow("answers", { to: report.turn_id, kind });
    choices.append(Object.assign(document.createElement("button"), { textContent, onclick }));
  }
}

function show(event) {
  if (event.kind === "delta") return (draft ??= say("draft", "")).append(event.text);
  // Deltas are a preview. What counts comes in a later event.
  draft?.remove();
  draft = null;
  if (event.kind === "tool_result") say("tool", `${event.name}: ${event.text}`);
  if (event.kind === "ended") ended(event.report);
}

async function follow(path, body) {
  compose.disabled = choices.disabled = true;
  try {
    const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
    const response = await fetch(`${session}/${path}`, body && post);
    if (response.status === 404 && !body) return; // Nothing has been said yet.
    if (!response.ok) return say("error", (await response.json()).detail);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let chunk; !(chunk = await reader.read()).done; ) {
      const lines = (rest + chunk.value).split("\n");
      rest = lines.pop();
      for (const line of lines) show(JSON.parse(line));
    }
  } catch {
    say("error", "The connection was lost. Reload the page to see how the Turn went on.");
  } finally {
    compose.disabled = choices.disabled = false;
    input.focus();
  }
}

document.querySelector("form").onsubmit = (event) => {
  event.preventDefault();
  const text = input.value;
  input.value = "";
  say("user", text);
  if (pending?.kind === "question") follow("answers", { to: pending.turn_id, kind: "reply", text });
  else follow("messages", { text });
};

if (returning) follow("events");
