// The chat. The server's conversation is the only truth: events say when to read it again.

import { get, persist, post, refresher, sessionPath, stream } from "./api.js";
import { composer } from "./composer.js";
import { el, emptyState, reconcile } from "./dom.js";
import { Draft } from "./draft.js";
import { drawEntry } from "./entries.js";
import { sessionHref, sessionTabs } from "./links.js";
import { showWaits, waitCard } from "./waits.js";

export function newChatView(shell) {
  const { agents } = shell.person;
  const picker = el("select", { onchange: ready }, agents.map((name) => el("option", name)));
  const box = composer("new", {
    async send(message) {
      // Named after the request, so that a second try finds the Session of the first.
      const session = message.request_id.slice(0, 16);
      await post(sessionPath(session, "messages"), { agent: picker.value, ...message });
      if (!shell.signal.aborted) location.hash = sessionHref(session);
    },
  });
  function ready() {
    box.update({ canSend: true, canStop: false, placeholder: `Message ${picker.value}` });
  }
  const logo = el("img", { src: "console/icon.svg", alt: "", width: 44, height: 44 });
  const welcome = emptyState(logo, "What needs doing?", "The work goes on if you close this page.");
  if (agents.length > 1) welcome.append(el("label.choice", "Agent", picker));
  shell.setHeader("New chat");
  shell.show(el("div.scroll.centred", welcome), box.node);
  ready();
  box.focus();
  return { refresh() {} };
}

export function chatView(shell, session) {
  const log = el("div.log", { role: "log", "aria-label": "Conversation" });
  const draft = new Draft();
  const waits = el("div.log");
  const activity = el("span");
  const working = el("p.working", { role: "status", hidden: true }, el("span.spinner"), activity);
  const notice = el("p.notice", { role: "status" });
  const resumeButton = el("div.actions", { hidden: true }, el("button", { onclick: resume }, "Go on from here"));
  const column = el("div.column", log, draft.node, working, waits, resumeButton, notice);
  const scroller = el("div.scroll", column);
  const refresh = refresher(shell.signal, load, shell.showError);
  let conversation = null;
  let following = null;

  const box = composer(`session ${session}`, {
    async send(message) {
      const question = openQuestion();
      if (question && message.images.length) throw new Error("A reply to a question cannot hold an image.");
      const { text, request_id } = message;
      const [path, body] = question
        ? ["answers", { to: question.turn_id, kind: "reply", text, request_id }]
        : ["messages", { agent: conversation.session.agent, ...message }];
      await post(sessionPath(session, path), body);
      stickToEnd = true;
      settled();
    },
    stop: () => post(sessionPath(session, "cancel"), {}).finally(refresh),
  });

  const openQuestion = () => conversation.waits.find((wait) => wait.kind === "question");

  function settled(message = "") {
    notice.textContent = message;
    refresh();
  }

  async function load() {
    conversation = await get(sessionPath(session, "conversation"));
    if (shell.signal.aborted) return;
    const { entries, report } = conversation;
    const running = report.status === "running";
    shell.showError(null);
    shell.setHeader(conversation.session.title, sessionTabs(session, "chat", shell.person));

    const drawn = (entry) => drawEntry(session, entry);
    reconcile(log, entries.map((entry) => ({ key: `${entry.cursor} ${entry.kind}`, data: entry, draw: drawn })));
    const card = (wait) => waitCard(wait, { person: shell.person, onSettled: settled });
    const cards = conversation.waits.filter((wait) => wait.kind !== "question"); // The box takes a reply.
    showWaits(waits, cards, card);
    resumeButton.hidden = !(report.resumable && shell.person.may_approve && cards.length === 0);

    draft.yieldTo(running ? entries.at(-1)?.cursor : Infinity);
    working.hidden = !running;
    if (running) follow(report.turn_id);
    box.update(boxState(report));
  }

  function resume() {
    post(sessionPath(session, "answers"), { to: conversation.report.turn_id, kind: "continue" }).then(
      () => settled(),
      (problem) => settled(problem.message),
    );
  }

  function boxState({ status, agent }) {
    if (openQuestion()) return { canSend: true, canStop: true, placeholder: "Write your reply" };
    if (status === "waiting") return { canSend: false, canStop: true, placeholder: "Waiting for a decision" };
    return { canSend: status !== "running", canStop: status === "running", placeholder: `Message ${agent}` };
  }

  /** Follow a Turn to its end, across lost connections. Each try replays the Turn, and so rebuilds the draft. */
  function follow(turn) {
    if (following?.turn === turn && !following.signal.aborted) return;
    following?.controller.abort();
    const controller = new AbortController();
    const signal = AbortSignal.any([controller.signal, shell.whileVisible()]);
    following = { turn, controller, signal };
    activity.textContent = "Working…";

    async function attempt() {
      for await (const event of stream(sessionPath(session, "events?html=true"), signal)) {
        take(event);
        if (event.kind === "ended") return true;
      }
    }
    persist(signal, attempt, (problem) => (activity.textContent = problem.reason ? problem.message : "Reconnecting…"));
  }

  function take(event) {
    const fromSubAgent = event.step?.includes(".");
    if (event.kind === "delta" || event.kind === "reasoning") {
      if (!fromSubAgent && event.cursor > conversation.entries.at(-1).cursor) draft.add(event);
      activity.textContent = event.kind === "delta" ? "Writing…" : "Thinking…";
      return;
    }
    if (event.kind === "opened" || event.kind === "abandoned") draft.clear();
    activity.textContent = event.kind === "tool_call" ? `Running ${event.name}…` : "Working…";
    refresh();
  }

  // Keep to the end as the conversation grows, unless the reader has scrolled back.
  let stickToEnd = true;
  let lastTop = 0;
  scroller.addEventListener("scroll", () => {
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
    if (atEnd || scroller.scrollTop < lastTop) stickToEnd = atEnd;
    lastTop = scroller.scrollTop;
  });
  log.addEventListener("click", (event) => event.target.closest("summary") && (stickToEnd = false));
  new ResizeObserver(() => stickToEnd && scroller.scrollTo(0, scroller.scrollHeight)).observe(column);

  shell.setHeader("");
  shell.show(scroller, box.node);
  box.update({ canSend: false, canStop: false });
  box.focus();
  refresh();
  return { session, refresh };
}
