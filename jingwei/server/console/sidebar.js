// The list of Sessions, the inbox's count, and the menu that holds them on a phone.

import { el, fill, icon, reconcile } from "./dom.js";
import { badge, time } from "./format.js";
import { sessionHref } from "./links.js";

const byId = (id) => document.getElementById(id);

function row(session) {
  const state = session.unknown_outcome ? "unknown" : session.status;
  const link = el(
    "a.session",
    { href: sessionHref(session.session_id) },
    el("span", { dir: "auto" }, session.title),
    el("small", el("span", `${session.agent} · `, time(session.updated)), state !== "completed" && badge(state)),
  );
  return el("li", link);
}

export function showPerson(person) {
  fill(byId("person"), el("span.avatar", [...person.name][0].toUpperCase()), el("span", person.name));
}

export function showSessions({ sessions, more }) {
  reconcile(byId("sessions"), sessions.map((session) => ({ key: session.session_id, data: session, draw: row })));
  byId("no-sessions").hidden = sessions.length > 0;
  byId("older").hidden = !more;
}

export function showWaiting({ waits, more }) {
  byId("inbox-count").textContent = waits.length ? `${waits.length}${more ? "+" : ""}` : "";
  byId("menu").classList.toggle("dotted", waits.length > 0);
}

export function markCurrent(href) {
  for (const link of byId("sidebar").querySelectorAll("a")) {
    link.ariaCurrent = link.getAttribute("href") === href ? "page" : null;
  }
}

function setMenu(open) {
  byId("app").classList.toggle("menu-open", open);
  byId("menu").ariaExpanded = open;
  if (open) byId("new-chat").focus();
}

byId("new-chat").prepend(icon("plus"));
byId("inbox-link").prepend(icon("inbox"));
byId("menu").append(icon("menu"));
byId("menu").addEventListener("click", () => setMenu(true));
byId("shade").addEventListener("click", () => setMenu(false));
byId("skip").addEventListener("click", () => byId("view").focus());
byId("sidebar").addEventListener("click", (event) => event.target.closest("a") && setMenu(false));
byId("sidebar").addEventListener("keydown", (event) => {
  if (event.key !== "Escape") return;
  setMenu(false);
  byId("menu").focus();
});
