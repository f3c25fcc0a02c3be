// Everything that waits for a person, oldest first.

import { el, emptyState, icon } from "./dom.js";
import { sessionHref } from "./links.js";
import { showWaits, waitCard } from "./waits.js";

export function inboxView(shell) {
  const list = el("div.log");
  const notice = el("p.notice", { role: "status" });
  const more = el("p.hint", { hidden: true }, "More is waiting. It appears as you answer these.");
  const empty = emptyState(icon("check"), "Nothing is waiting", "Approvals and questions appear here as they come.");
  empty.hidden = true;

  function settled(message = "") {
    notice.textContent = message;
    shell.refreshLists();
  }

  function card(wait) {
    const labels = Object.entries(wait.labels).map(([name, value]) => el("span.badge.plain", `${name}: ${value}`));
    const context = el(
      "div.context",
      el("blockquote", { dir: "auto", tabindex: 0 }, wait.request),
      el("p", el("span", `To ${wait.agent}`), labels, el("a", { href: sessionHref(wait.session_id) }, "Open the chat")),
    );
    return waitCard(wait, { person: shell.person, onSettled: settled, context });
  }

  function showInbox(inbox) {
    showWaits(list, inbox.waits, card);
    empty.hidden = inbox.waits.length > 0;
    more.hidden = !inbox.more;
  }

  shell.setHeader("Inbox");
  shell.show(el("div.scroll", el("div.column", notice, list, more, empty)));
  shell.refreshLists();
  return { refresh() {}, showInbox };
}
