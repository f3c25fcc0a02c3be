// The card for something that waits for a person. The chat and the inbox both show it.

import { post, randomId, sessionPath } from "./api.js";
import { el, fill, markdown, reconcile } from "./dom.js";
import { fieldEditor, fieldList, spelledOut } from "./fields.js";
import { count, limited, time, words } from "./format.js";

const SHIFT_MS = 500;
const TOO_LATE = "Someone else answered first, so your answer was not used.";
const KINDS = {
  approval: { label: "Needs approval", actions: approvalActions },
  question: { label: "Question", actions: replyForm },
  checkpoint: { label: "Paused", actions: continueActions },
  review: { label: "Outcome unknown", actions: reviewActions },
  budget: { label: "Out of budget", actions: grantForm },
};

/** Make `list` hold a card for each wait. */
export function showWaits(list, waits, draw) {
  const key = (wait) => `${wait.session_id} ${wait.kind} ${wait.call_key}`;
  const before = [...list.children];
  reconcile(list, waits.map((wait) => ({ key: key(wait), data: wait, draw })));
  // When a card goes, the next one slides under the pointer. A click meant for the first must not land on it.
  if (before.some((node, at) => list.children[at] !== node)) {
    list.classList.add("shifting");
    clearTimeout(list.shiftTimer);
    list.shiftTimer = setTimeout(() => list.classList.remove("shifting"), SHIFT_MS);
  }
}

/** `onSettled(message)` is called once the wait is over, whoever answered it. */
export function waitCard(wait, { person, onSettled, context }) {
  const kind = KINDS[wait.kind];
  const details = el("div.details", detailsOf(wait));
  const controls = el("fieldset");
  const error = el("p.error", { role: "alert" });
  const requestIds = new Map(); // Sending the same answer again is a retry, not a second answer.

  const card = {
    wait,
    details,
    /** Replace the controls with another set. */
    show(draw) {
      error.textContent = "";
      fill(controls, draw(card));
      controls.querySelector("textarea, input, summary, button")?.focus();
    },
    /** `rawMembers` gives more members of the body, as JSON text. */
    async send(path, body, rawMembers = () => "") {
      error.textContent = "";
      controls.disabled = true;
      try {
        const members = JSON.stringify(body).slice(1, -1) + rawMembers();
        if (!requestIds.has(members)) requestIds.set(members, randomId());
        const id = `,"request_id":"${requestIds.get(members)}"`;
        await post(sessionPath(wait.session_id, path), `{${members}${body.request_id ? "" : id}}`);
        onSettled();
      } catch (problem) {
        if (["stale", "conflict"].includes(problem.reason)) return onSettled(TOO_LATE);
        error.textContent = problem.message;
        controls.disabled = false;
      }
    },
    answer: (body, rawMembers) => card.send("answers", { to: wait.turn_id, ...body }, rawMembers),
  };

  const mayAnswer = person.may_approve || wait.kind === "question";
  fill(controls, mayAnswer ? kind.actions(card) : el("p.hint", "This waits for someone who may approve."));
  const heading = el(
    "header",
    el("span.badge.warn", kind.label),
    wait.tool && el("h3", spelledOut(wait.tool)),
    el("span.when", time(wait.since), wait.expires_at && [" · expires ", time(wait.expires_at)]),
  );
  const name = [kind.label, wait.tool].filter(Boolean).join(": ");
  return el("section.card.wait", { "aria-label": name }, heading, context, details, controls, error);
}

function detailsOf(wait) {
  switch (wait.kind) {
    case "question":
      return markdown(wait.question_html);
    case "checkpoint":
      return el("p", "The agent has finished a step, and waits to be let on.");
    case "budget":
      return el("p", "The Task has used up its budget. It goes on if it is given more.");
    case "review":
      return [
        el("p", "This call was cut off, and may or may not have taken effect. Find out before you answer."),
        fieldList(wait.fields),
      ];
    default:
      return [
        wait.repeat && el("p.warning", "The same call has run before. If you approve, it happens again."),
        fieldList(wait.fields),
        wait.confidence != null && el("p.hint", `The model's confidence: ${Math.round(wait.confidence * 100)}%`),
      ];
  }
}

const button = (label, onclick, style = "") => el(`button${style}`, { type: "button", onclick }, label);

function form(submit, inputs, ...buttons) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return el("form", { onsubmit }, inputs, el("div.actions", buttons));
}

function approvalActions(card) {
  return el(
    "div.actions",
    button("Approve", () => card.answer({ kind: "approve" }), ".primary"),
    card.wait.fields.length > 0 && button("Edit", () => card.show(editForm)),
    button("Deny", () => card.show(denyForm)),
  );
}

function editForm(card) {
  const editor = fieldEditor(card.wait.fields);
  card.details.querySelector(".fields").hidden = true;
  const back = () => {
    card.details.querySelector(".fields").hidden = false;
    card.show(approvalActions);
  };
  return form(
    () => card.answer({ kind: "approve" }, () => `,"arguments":${editor.json()}`),
    editor.node,
    el("button.primary", "Approve with changes"),
    button("Back", back),
  );
}

function denyForm(card) {
  const reason = el("input");
  const goOn = el("input", { type: "checkbox" });
  return form(
    () => card.answer({ kind: "deny", text: reason.value.trim() || null, go_on: goOn.checked }),
    [el("label", "Reason", reason), el("label.choice", goOn, "Tell the agent, and let it try something else")],
    el("button.danger", "Deny the call"),
    button("Back", () => card.show(approvalActions)),
  );
}

function replyForm(card) {
  const reply = el("textarea", { rows: 2, required: true, dir: "auto" });
  return form(
    () => card.answer({ kind: "reply", text: reply.value }),
    el("label", "Your reply", reply),
    el("button.primary", "Reply"),
  );
}

function continueActions(card) {
  return el("div.actions", button("Continue", () => card.answer({ kind: "continue" }), ".primary"));
}

function reviewActions(card) {
  return el(
    "div.actions",
    button("It took effect", () => card.show(executedForm)),
    button("It did not take effect", () => card.show(notExecutedForm)),
  );
}

function executedForm(card) {
  const result = el("textarea", { rows: 2, required: true });
  return form(
    () => card.answer({ kind: "executed", result: result.value }),
    el("label", "Its result, for the agent to read", result),
    el("button.primary", "Record the result"),
    button("Back", () => card.show(reviewActions)),
  );
}

function notExecutedForm(card) {
  return form(
    () => card.answer({ kind: "not_executed" }),
    el("p.warning", "The call may then run again. If it did take effect, that would be twice."),
    button("Back", () => card.show(reviewActions)),
    el("button.danger", "I have checked that it did not"),
  );
}

function grantForm(card) {
  const { usage, limits, resource: usedUp } = card.wait.report;
  const option = (name) =>
    el("option", { value: name, selected: name === usedUp }, `${words(name)} (${count(usage[name])} of ${count(limits[name])} used)`);
  const resource = el("select", limited(limits).map(option));
  const amount = el("input", { type: "number", min: 0, step: "any", required: true });
  const why = el("input", { required: true });
  const suggest = () => (amount.value = Math.ceil(limits[resource.value]) || 1);
  resource.addEventListener("change", suggest);
  suggest();
  // The ID is the same for everyone, so two people who answer this card at once make one grant.
  const request_id = `grant after ${card.wait.turn_id}`;
  return form(
    () => card.send("grants", { more: { [resource.value]: amount.valueAsNumber }, why: why.value, request_id }),
    [el("div.row", el("label", "Resource", resource), el("label", "Add", amount)), el("label", "Why", why)],
    el("button.primary", "Grant"),
  );
}
